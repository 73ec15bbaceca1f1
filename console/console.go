// Package console is a web console for dead letters and consumer groups. It shows what needs attention, and lets
// those who may replay, edit and ignore entries, and pause, limit, skip and rewind groups.
//
// A Console is an http.Handler. It keeps no database, and loads nothing from elsewhere. `millrace console` serves one.
package console

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/millrace/millrace/console/internal/actions"
	"github.com/millrace/millrace/console/internal/groups"
	"github.com/millrace/millrace/console/internal/letters"
	"github.com/millrace/millrace/console/internal/overview"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/tasks"
)

// Config configures a Console. It needs Identify, and a queue or Control. The Console closes none of them.
type Config struct {
	// Queues are the dead-letter queues to show.
	Queues []*dlq.Queue

	// Control shows and steers the consumer groups. Nil leaves groups out.
	Control *control.Client

	// Codec shows binary keys and values as JSON, and encodes edits. Give the queues the same one, for searching. Nil shows the bytes.
	Codec dlq.Codec

	// Identify says who has sent a request, and what they may do. It runs for every request, concurrently.
	// Logging people in is the program's job, and so is refusing a Host that is not its own.
	Identify func(*http.Request) User

	// AllowChanges lets users with Act change things. Without it the Console is read-only for everybody.
	AllowChanges bool
}

// User is whoever has sent a request. The zero User may do nothing.
type User struct {
	// Name goes into the history of what the user does. It may have 200 bytes. A user without one cannot act.
	Name string

	// See allows every page, with its errors, but no record's key, headers or value. The other rights need it too.
	See bool

	// SeePayloads allows seeing, searching and downloading keys, headers and values. Editing needs it too.
	SeePayloads bool

	// Act allows every change, if the Config has AllowChanges.
	Act bool
}

// Console serves the pages. All its links are queries on the request's own path, so it works
// under any prefix, with or without http.StripPrefix. It is safe for concurrent use.
type Console struct {
	site  *web.Site
	tasks *tasks.Group
}

// New checks config and returns a Console. It asks the brokers only while somebody is looking. Close must follow.
func New(config Config) (*Console, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	work := tasks.NewGroup(errors.New("the console is closed"))
	site := web.NewSite(work, config.AllowChanges, func(r *http.Request) web.User { return web.User(config.Identify(r)) })
	desk := actions.NewDesk(work)

	var sections []overview.Section
	if len(config.Queues) > 0 {
		sections = append(sections, letters.New(work, desk, config.Queues, config.Codec))
	}
	if config.Control != nil {
		sections = append(sections, groups.New(work, desk, config.Control))
	}
	overview.Register(site, sections)
	desk.Register(site)
	return &Console{site, work}, nil
}

func (c Config) validate() error {
	switch {
	case c.Identify == nil:
		return errors.New("invalid Identify: it is nil; the console must be told who may see and do what")
	case len(c.Queues) == 0 && c.Control == nil:
		return errors.New("invalid Config: it has neither Queues nor Control, so there is nothing to show")
	case slices.Contains(c.Queues, nil):
		return errors.New("invalid Queues: one is nil")
	}
	seen := map[string]bool{}
	for _, queue := range c.Queues {
		topic := queue.Totals().Topic
		if seen[topic] {
			return fmt.Errorf("invalid Queues: two have the topic %q", topic)
		}
		seen[topic] = true
	}
	return nil
}

// ServeHTTP answers a request.
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) { c.site.ServeHTTP(w, r) }

// Close stops the work in progress and waits for it. What an action has done by then stays done.
// Later requests get status 503. The result is always nil.
func (c *Console) Close() error {
	c.tasks.End()
	c.tasks.Wait()
	return nil
}
