package dlq

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/dlq/internal/store"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// chunkBytes bounds the records that Process holds.
	chunkBytes = 4 << 20
	// freshFor is how long Process goes on without looking at what other operators and the consumers have done.
	freshFor = 250 * time.Millisecond
)

// Process runs the entries that match again, oldest first and once each. One
// that succeeds is resolved; one that fails stays, with its new error.
//
// By default it only asks: the group member that owns the record's partition,
// now or later, delivers it through its own subscription, and no other group sees
// it. Entries that are already Queued are passed over, and two operators' requests run
// once. An entry that is not Replayable is left, and named in an error after the others are done.
//
// With a Handler, ToTopic or ToSource it also takes Queued entries, and nothing keeps another
// operator or a consumer from running the same entry at the same time.
//
// Held entries are passed over, and naming one without its head is an error. But after the state
// topic was deleted nothing is released by itself, so they get requests too, which Wait does not wait for.
//
// A failed entry is no error. Beside an error, the Result counts what the broker has confirmed.
func (q *Queue) Process(ctx context.Context, query Query, o ProcessOptions) (Result, error) {
	p := &processor{options: o, destinations: map[string]bool{}, awaited: map[format.ID]int{}, republished: map[sourceRecord]bool{}}
	err := q.operate(ctx, "process entries of", func(v *view) error {
		if !query.bounded() {
			return errUnbounded
		}
		if err := o.validate(q.config.Topic); err != nil {
			return err
		}
		if err := v.sign(o.By, o.Reason); err != nil {
			return err
		}
		p.view = v
		return p.run(query)
	})
	return p.result, err
}

// processor is one call of Process.
type processor struct {
	*view
	options ProcessOptions

	loader       *store.Loader
	todo         []match
	refused      []format.ID       // the entries that matched but cannot run in this way
	destinations map[string]bool   // the topics that entries are to be republished to
	awaited      map[format.ID]int // by entry, the request whose outcome is still to come
	republished  map[sourceRecord]bool
	readAt       time.Time     // when the state was last read
	pace         *rate.Limiter // keeps to Rate; nil until the first entry runs under one

	result, reported Result
}

type match struct {
	id       format.ID
	stamp    format.Stamp
	possible bool // whether the options give the entry a place to run
	replays  int  // the entry's count of replays when it matched
}

// loadedEntry is an entry that is ready to run.
type loadedEntry struct {
	match
	letter  *format.Letter // nil for a request without an edit, which needs no record
	edited  bool
	rekeyed bool // whether the edit has changed the key
}

func (p *processor) run(query Query) error {
	if err := p.list(query); err != nil {
		return err
	}
	p.With(func(l *ledger.Ledger) { p.loader = p.Loader(l.Topic()) })
	p.result.Matched, p.readAt = len(p.todo), time.Now()
	p.report()
	defer p.report()
	if err := p.openTopics(); err != nil {
		return err
	}

	for len(p.todo) > 0 {
		if err := p.step(); err != nil {
			return err
		}
		p.report()
	}
	if err := p.awaitOutcomes(func() bool { return len(p.awaited) == 0 }); err != nil {
		return err
	}
	switch {
	case len(p.refused) == 0:
		return nil
	case p.options.ToSource:
		return fmt.Errorf("%d of them, first %s, name no source topic: they need Handler or ToTopic", len(p.refused), p.refused[0])
	}
	return fmt.Errorf("%d of them, first %s, came from no subscriber that serves replays (a group, and DeadLetters set): they need Handler or ToTopic, or ToSource",
		len(p.refused), p.refused[0])
}

// list finds the entries to run. Held ones are left to their consumer, which runs them once their head is resolved.
func (p *processor) list(query Query) error {
	var refusal error
	named := map[format.ID]bool{}
	passOver := func(found *store.Found) bool {
		status := found.Status
		if len(query.IDs) > 0 {
			named[found.ID] = true
			if status.Held && !named[status.HeldBy] && refusal == nil {
				refusal = fmt.Errorf("entry %s is held behind %s; process or ignore that one first", found.ID, status.HeldBy)
			}
		}
		return p.waitsForHead(status) || status.Queued && p.options.replays()
	}
	err := p.find(search{query: query, whole: true, passOver: passOver}, func(found *store.Found) bool {
		possible := p.options.Handler != nil || p.options.replays() && found.Letter.Replayable
		if to := p.options.destination(found.Letter.Record.Topic); to != "" {
			possible, p.destinations[to] = true, true
		}
		p.todo = append(p.todo, match{found.ID, format.StampOf(found.Stored), possible, found.Status.Replays})
		return true
	})
	return cmp.Or(err, refusal)
}

// waitsForHead reports whether an entry is held, and needs no request. One whose
// state was deleted is not released by itself, so it gets a request for when its turn comes.
func (p *processor) waitsForHead(status ledger.Status) bool {
	return status.Held && (!status.InDoubt || status.Requested || !p.options.replays())
}

// openTopics checks the topics that Process writes to, so that no entry runs whose outcome cannot be stored.
func (p *processor) openTopics() error {
	if err := p.checkDestinations(); err != nil {
		return err
	}
	if len(p.todo) == 0 || p.options.DryRun {
		return nil
	}
	if err := p.queue.writer.OpenState(p.ctx); err != nil {
		return err
	}
	for topic := range p.destinations {
		if err := p.queue.writer.Recount(p.ctx, topic); err != nil {
			return err
		}
	}
	// A broker that is behind may not show the state topic yet. Without that topic, resolved entries would run again.
	ctx, cancel := conn.Within(p.ctx, p.queue.store.Patience())
	defer cancel()
	for backoff := retry.NewBackoff(0, time.Second); !p.HasState(); {
		if err := p.refresh(); err != nil {
			return err
		}
		if !p.HasState() && !backoff.Wait(ctx.Done()) {
			return fmt.Errorf("the brokers do not show the state topic: %w", context.Cause(ctx))
		}
	}
	return nil
}

// step runs the next few entries.
func (p *processor) step() error {
	size, err := p.awaitTurn()
	if err != nil {
		return err
	}
	entries, ignored, stop := p.prepare(size)
	if p.options.DryRun {
		return stop
	}

	n, err := p.ignore(ignored)
	p.result.Resolved += n
	switch {
	case err != nil || len(entries) == 0:
	case p.options.Handler != nil:
		err = p.handle(entries[0])
	case p.options.republishes():
		err = p.republish(entries)
	default:
		err = p.request(entries)
	}
	return errors.Join(err, stop)
}

// awaitTurn waits for Rate and MaxFailures, and returns how many entries may run now.
func (p *processor) awaitTurn() (size int, err error) {
	o := p.options
	size = stateChunk
	if o.DryRun {
		return size, context.Cause(p.ctx)
	}
	if o.Handler != nil {
		size = 1 // A crash then repeats at most one entry.
	}
	if o.Rate > 0 {
		const turnsPerSecond = 100
		size = int(min(float64(size), math.Ceil(o.Rate/turnsPerSecond)))
		if p.pace == nil {
			p.pace = rate.NewLimiter(min(rate.Limit(o.Rate), rate.Inf), size)
		}
	}
	if o.MaxFailures > 0 {
		allowed := func() int { return o.MaxFailures - p.result.Failed - len(p.awaited) }
		if err := p.awaitOutcomes(func() bool { return allowed() > 0 || len(p.awaited) == 0 }); err != nil {
			return 0, err
		}
		if allowed() <= 0 {
			return 0, fmt.Errorf("stopped at MaxFailures (%d), and left %d as they were", o.MaxFailures, len(p.todo))
		}
		if !o.republishes() {
			size = min(size, allowed())
		}
	}
	if p.pace != nil {
		// The limiter's own Wait would give up before the context's deadline, and with an error of its own.
		retry.Sleep(p.pace.ReserveN(time.Now(), size).Delay(), p.ctx.Done())
	}
	return size, p.freshen()
}

// freshen reads the state again if the last reading is older than freshFor.
func (p *processor) freshen() error {
	if time.Since(p.readAt) > freshFor {
		return p.refresh()
	}
	return context.Cause(p.ctx)
}

// overtaken reports whether someone else has seen to an entry since it matched.
func (p *processor) overtaken(m match) bool {
	status := p.Status(m.id)
	return status.Resolved || p.waitsForHead(status) || p.options.replays() && (status.Queued || status.Replays != m.replays)
}

// prepare takes up to size entries off the list. Beside an error it returns the entries before that error, which must still run.
func (p *processor) prepare(size int) (entries []loadedEntry, ignored []format.ID, err error) {
	for loaded := 0; len(p.todo) > 0 && len(entries)+len(ignored) < size && loaded < chunkBytes; p.todo = p.todo[1:] {
		m := p.todo[0]
		e, overtaken, err := p.load(m)
		switch {
		case errors.Is(err, ErrIgnore):
			ignored = append(ignored, m.id)
		case err != nil:
			return entries, ignored, fmt.Errorf("entry %s: %w", m.id, err)
		case overtaken:
			p.result.Matched--
		case !m.possible:
			p.refused = append(p.refused, m.id)
		default:
			entries = append(entries, e)
			if e.letter != nil {
				loaded += len(e.letter.Record.Key) + len(e.letter.Record.Value)
			}
		}
	}
	return entries, ignored, nil
}

// load reads and edits an entry's record, unless it is overtaken.
func (p *processor) load(m match) (e loadedEntry, overtaken bool, err error) {
	o := p.options
	if p.overtaken(m) {
		return loadedEntry{}, true, nil
	}
	if o.Edit == nil && (o.replays() || o.DryRun) {
		return loadedEntry{match: m}, false, nil
	}
	letter, err := p.loader.Letter(m.id, m.stamp)
	if letter == nil || err != nil {
		return loadedEntry{}, err == nil, err
	}
	e = loadedEntry{match: m, letter: letter}
	if o.Edit == nil {
		return e, false, nil
	}

	entry := newEntry(m.id, letter, p.Status(m.id))
	entry.Record = format.Clone(entry.Record)
	edited, err := o.Edit(entry)
	if err != nil || edited == nil {
		return e, false, err
	}
	edited = format.Clone(edited)
	if record := &letter.Record; !format.SameContent(edited, record) {
		e.rekeyed = !bytes.Equal(edited.Key, record.Key)
		record.Key, record.Value, record.Headers, e.edited = edited.Key, edited.Value, edited.Headers, true
	}
	return e, false, nil
}

// announce puts in the history that the entries are about to run.
func (p *processor) announce(how string, entries ...loadedEntry) error {
	targets := make([]format.Target, len(entries))
	for i, e := range entries {
		targets[i] = format.Target{ID: e.id, Edited: e.edited}
		if how == format.Republished {
			targets[i].To = p.options.destination(e.letter.Record.Topic)
		}
	}
	return p.record(how, targets)
}

func (p *processor) report() {
	if p.options.OnProgress != nil && p.result != p.reported {
		p.reported = p.result
		p.options.OnProgress(p.result)
	}
}
