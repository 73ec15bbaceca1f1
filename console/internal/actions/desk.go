// Package actions takes every change through the same steps: it is proposed, a page says what it will touch,
// its author confirms it, and it then runs once, in the server, where anybody can watch it.
package actions

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/internal/author"
	"github.com/millrace/millrace/internal/tasks"
)

const (
	// proposalLasts is how long a proposal may be confirmed.
	proposalLasts = 10 * time.Minute
	// The oldest proposal, or finished action, makes room for one beyond these.
	mostProposed, mostFinished = 50, 100
	mostRunning                = 8
)

var errStopped = errors.New("it was stopped")

// Proposal is a change that is worked out, and not yet made.
type Proposal struct {
	Title     string   // says all in one line, such as "Replay 12 entries of orders.dlq"
	Facts     []string // are sentences on what will happen
	Warnings  []string
	Table     web.Table // lists what it touches
	Texts     []Text    // are shown only to users who may see payloads
	Verb      string    // is on the button
	Permanent bool      // says that it cannot be undone
	Back      web.Link  // leads to the page of its subject
	NoHistory bool      // says that nothing stores who made the change, so no reason is asked for

	// PlainBackURL, if it is not empty, replaces Back's for users who may not see payloads, since that one quotes a record.
	PlainBackURL string

	// Run makes the change, and must touch only what the other fields tell. It is called at most once. ctx ends when a user stops it.
	// It reports as often as it likes, and the last report stands, also beside an error. It returns a *web.Problem only if it has changed nothing.
	Run func(ctx context.Context, by, reason string, report func(Report)) error
}

// Text is a payload, or the like, under a heading.
type Text struct{ Heading, Body string }

// Report is how far an action has come.
type Report struct {
	Done, Total int // draw a bar, if there is a Total
	Figures     []Figure
	Notes       []string
	Table       web.Table
	Trouble     bool // says that not all went well, though Run has no error
}

// Figure is a count with its name.
type Figure struct {
	Name  string
	Count int
}

// State is where an action stands.
type State string

// The states.
const (
	Proposed State = "proposed"
	Running  State = "running"
	Finished State = "finished"
	Stopped  State = "stopped"
	Failed   State = "failed"
	Refused  State = "refused" // has changed nothing, and its Error says why
)

// Action is a Proposal, and what has become of it.
type Action struct {
	Proposal
	ID, By, Reason     string
	State              State
	Report             Report
	Error, StoppedBy   string
	Made, Began, Ended time.Time

	stop context.CancelCauseFunc
	done chan struct{} // is closed when Run has returned
}

// Desk holds the actions of one console, in memory. It is safe for concurrent use.
type Desk struct {
	tasks *tasks.Group

	mu      sync.Mutex
	actions []*Action // are oldest first
}

// NewDesk returns a Desk whose actions run in the task group.
func NewDesk(work *tasks.Group) *Desk { return &Desk{tasks: work} }

// Propose keeps a proposal for the request's user, and sends the browser to its page.
func (d *Desk) Propose(r *web.Request, p Proposal) error {
	a := &Action{Proposal: p, ID: rand.Text(), By: r.User.Name, State: Proposed, Made: time.Now(), done: make(chan struct{})}
	d.mu.Lock()
	d.actions = append(d.actions, a)
	d.sweep()
	d.mu.Unlock()
	return r.Redirect(web.URL("action", "id", a.ID))
}

// sweep forgets the proposals that have expired, and the oldest actions beyond the limits. The caller holds mu.
func (d *Desk) sweep() {
	proposed, finished := 0, 0
	for i, a := range slices.Backward(d.actions) {
		var surplus bool
		switch a.State {
		case Running:
		case Proposed:
			proposed++
			surplus = proposed > mostProposed || time.Since(a.Made) > proposalLasts
		default:
			finished++
			surplus = finished > mostFinished
		}
		if surplus {
			d.actions = slices.Delete(d.actions, i, i+1)
		}
	}
}

// find returns the action with an ID. The caller holds mu.
func (d *Desk) find(id string) (*Action, error) {
	d.sweep()
	if i := slices.IndexFunc(d.actions, func(a *Action) bool { return a.ID == id }); i >= 0 {
		return d.actions[i], nil
	}
	return nil, web.Stale(fmt.Sprintf("The console does not know this action. A proposal lasts %s, and a restart forgets all actions. "+
		"The history of the queue, or the group's page, tells whether it was done before. If not, choose it again.", web.Span(proposalLasts)))
}

// start runs a proposal. fresh is false if that has been done before.
func (d *Desk) start(id, by, reason string) (done <-chan struct{}, fresh bool, err error) {
	if _, err := author.Name(by, reason); err != nil {
		return nil, false, web.Invalid("The name or the reason is too long: %v.", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	a, err := d.find(id)
	switch {
	case err != nil:
		return nil, false, err
	case a.By != by:
		return nil, false, web.Forbidden("Only the user who has proposed an action can confirm it.")
	case a.State != Proposed:
		return a.done, false, nil
	case d.running() >= mostRunning:
		return nil, false, web.Busy(fmt.Sprintf("%d actions are running, which is the limit. Wait for one or stop it, under Activity, and then confirm again.", mostRunning))
	}
	ctx, stop := context.WithCancelCause(d.tasks.Context())
	run := a.Run
	if !d.tasks.Go(func() { d.finish(a, run(ctx, by, reason, func(r Report) { d.report(a, r) })) }) {
		stop(nil)
		return nil, false, web.Busy("The console is shutting down, so nothing was done.")
	}
	a.State, a.Reason, a.Began, a.stop, a.Run = Running, reason, time.Now(), stop, nil // Run may hold a whole queue's entries.
	return a.done, true, nil
}

func (d *Desk) running() (n int) {
	for _, a := range d.actions {
		if a.State == Running {
			n++
		}
	}
	return n
}

func (d *Desk) report(a *Action, r Report) {
	d.mu.Lock()
	defer d.mu.Unlock()
	a.Report = r
}

func (d *Desk) finish(a *Action, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	a.stop(nil)
	a.State, a.Ended = Finished, time.Now()
	if problem, refused := errors.AsType[*web.Problem](err); refused {
		a.State, a.Error = Refused, problem.Advice
	} else if err != nil {
		if a.State, a.Error = Failed, err.Error(); a.StoppedBy != "" {
			a.State = Stopped
		}
	}
	close(a.done)
}

// stop ends a running action's context. fresh is false if the action is not running.
func (d *Desk) stop(id, by string) (done <-chan struct{}, fresh bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	a, err := d.find(id)
	if err != nil || a.State != Running {
		return nil, false, err
	}
	a.StoppedBy = by
	a.stop(errStopped)
	return a.done, true, nil
}
