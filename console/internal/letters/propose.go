package letters

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/show"
)

func (s *Section) proposeReplay(r *web.Request, q *queue) error {
	p, err := newPlan(r, q)
	if err == nil {
		err = p.replay(r, nil)
	}
	if err != nil {
		return err
	}
	return s.desk.Propose(r, p.Proposal)
}

func (s *Section) proposeRepublish(r *web.Request, q *queue) error {
	p, err := newPlan(r, q)
	if err == nil {
		err = p.republish(r, nil)
	}
	if err != nil {
		return err
	}
	return s.desk.Propose(r, p.Proposal)
}

// edit is a ProcessOptions.Edit.
type edit = func(dlq.Entry) (*sarama.ConsumerMessage, error)

// replay makes the plan one for replays. change may be nil.
func (p *plan) replay(r *web.Request, change edit) error {
	if r.Field("topic") != "" {
		return web.Invalid("A replay goes to no topic. Choose Republish, or empty that field.")
	}
	p.Facts = append(p.Facts, "Each entry runs once more, in the consumer group that failed and no other. One that succeeds is resolved; one that fails stays, with its new error.")
	o, err := p.pace(r)
	if err != nil {
		return err
	}
	if o.MaxFailures, err = wholeNumber(r, "failures", "The number of failures"); err != nil {
		return err
	}
	if o.MaxFailures > 0 {
		p.Facts = append(p.Facts, fmt.Sprintf("It stops after %s.", web.Count(o.MaxFailures, "failure", "failures")))
	}
	p.passOverHeld()
	p.passOver("already queued for a replay", func(r *row) bool { return r.State == dlq.Queued })
	p.passOver("from a consumer that serves no replays; republish instead", func(r *row) bool { return !r.Replayable })
	subject, err := p.settle()
	o.Wait, o.Edit = true, change
	p.Title, p.Verb, p.Run = "Replay "+subject, "Replay "+entries(len(p.rows)), p.processing(o)
	return err
}

// republish is replay for republishing.
func (p *plan) republish(r *web.Request, change edit) error {
	p.Facts = append(p.Facts, "Each record is written again, and its entry is resolved. Every group that reads the topic sees it, after the later records of its key.")
	o, err := p.pace(r)
	if err != nil {
		return err
	}
	o.ToTopic, o.KeepTimestamp, o.Edit = r.Field("topic"), r.Field("timestamp") == "keep", change
	if o.ToSource = o.ToTopic == ""; o.ToSource {
		p.passOver("with no known source topic; name a topic instead", func(r *row) bool { return r.Origin().Topic == "" })
	} else if err := check.Topic(o.ToTopic); err != nil {
		return web.Invalid("The topic is not valid: %v.", err)
	}
	if o.KeepTimestamp {
		p.Warnings = append(p.Warnings, "The records keep their timestamps. Kafka's retention counts from those, so an old record may be deleted before it is read.")
	}
	p.passOverHeld()
	subject, err := p.settle()
	if err != nil {
		return err
	}
	p.describeDestinations(o.ToTopic)
	if queued := p.count(dlq.Queued); queued > 0 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("Among them: %s queued for a replay. One that its consumer begins in the meantime runs twice.", entries(queued)))
	}
	p.Title, p.Verb, p.Permanent, p.Run = "Republish "+subject, "Republish "+entries(len(p.rows)), true, p.processing(o)
	return nil
}

// describeDestinations names every topic that is written to. to is empty for each entry's source.
func (p *plan) describeDestinations(to string) {
	const mostNamed = 50
	counts := map[string]int{}
	for _, r := range p.rows {
		counts[r.Origin().Topic]++
	}
	if to != "" {
		p.Facts = append(p.Facts, fmt.Sprintf("To %s: %s.", to, entries(len(p.rows))))
	}
	for i, source := range slices.Sorted(maps.Keys(counts)) {
		switch name := show.Cell(source, 250); {
		case i == mostNamed:
			p.Warnings = append(p.Warnings, fmt.Sprintf("There are %s more source topics, which are not listed.", web.Number(len(counts)-i)))
			return
		case to == "":
			p.Facts = append(p.Facts, fmt.Sprintf("Back to %s: %s.", name, entries(counts[source])))
		case source != to && source != "":
			p.Warnings = append(p.Warnings, fmt.Sprintf("From another topic, %s: %s.", name, entries(counts[source])))
		}
	}
}

func (s *Section) proposeIgnore(r *web.Request, q *queue) error {
	p, err := newPlan(r, q)
	if err != nil {
		return err
	}
	p.Facts = append(p.Facts, "Each entry is resolved without running. This cannot be undone, but the records stay in the topic until it is pruned.")
	subject, err := p.settle()
	if err != nil {
		return err
	}
	if held := p.count(dlq.Held); held > 0 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("Among them: %s that never ran, and only waited behind a failure.", entries(held)))
	}
	p.Title, p.Verb, p.Permanent = "Ignore "+subject, "Ignore "+entries(len(p.rows)), true
	p.Run = p.running(func(ctx context.Context, query dlq.Query, by, reason string, _ func(dlq.Result)) (dlq.Result, error) {
		return q.IgnoreWith(ctx, query, dlq.IgnoreOptions{By: by, Reason: reason})
	})
	return s.desk.Propose(r, p.Proposal)
}
