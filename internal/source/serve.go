package source

import (
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/commit"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// grace is how long a release waits for work that ought to be over.
const grace = time.Second

// serve is the life of a claim, under every model: confirm the membership, find the start, apply a request, deliver, drain, commit, release.
func (s *Source) serve(grant *group.Grant) {
	c := newClaim(s.stop, s.topic(grant.Topic), grant)
	defer c.expire()
	defer c.drain()
	grant.OnRevoke(c.drain)
	defer s.list(c)()

	confirmed := grant.Confirm(c.Draining())
	defer grant.OnLapse(func() { c.Lapsed() })()
	from, found := s.awaitStart(c)
	if !found {
		return
	}
	from.report(c.logger, s.config.Group)
	start := commit.Start{Committed: commit.None, Held: s.config.Manual}
	if from.committed {
		start.Committed = from.Offset
	}
	c.applied = from.request
	var step *dueStep
	if confirmed {
		step, _ = s.nextStep(c, from.Commit) // After a failure the claim delivers, and awaitRequest tries again.
	}
	if from.forbidden && (step == nil || step.request.OfOneRecord()) {
		retry.Sleep(refreshRest, c.Draining())
		return
	}
	if step != nil {
		from.Commit, c.applied, start.Held = step.To, step.request.ID, true
		start.MustReach = step.mustReach()
	}
	start.Request = c.applied
	c.buffer.Begin(from.Commit)
	defer func() {
		last, _ := c.buffer.ToCommit()
		c.topic.start.remember(grant.Partition, last)
		c.logger.Info("Released a partition", commitFields(last))
	}()

	s.budget.Add(c.buffer)
	defer s.budget.Remove(c.buffer)
	c.logger.Info("Claimed a partition", commitFields(from.Commit))
	if s.hub.committer != nil {
		entry := s.hub.committer.Add(&c.topic.commits, grant, c.buffer, start)
		c.entry.Store(entry)
		defer entry.Finish(s.config.DrainTimeout)
		defer grant.AwaitReturn()
	}
	if confirmed && (step == nil || s.apply(c, step)) { // A claim that is revoked before it is confirmed only commits its start.
		s.deliver(c)
	}
}

// deliver fetches a claim's records and has them handled, until the claim has drained.
func (s *Source) deliver(c *Claim) {
	if c.topic.end != nil {
		defer c.topic.end.watch(c)()
	}
	defer s.hub.watcher.add(c)()
	s.filler.start(c)
	handled := make(chan struct{})
	s.handlers.Go(func() {
		defer close(handled)
		s.consumer.Handle(c)
	})

	s.awaitRequest(c)
	select {
	case <-handled:
		return
	case <-c.Expired():
	case <-time.After(s.config.DrainTimeout):
		if s.config.DrainTimeout > 0 {
			c.logger.Info("DrainTimeout is over; unfinished messages are cancelled and will be delivered again",
				watermill.LogFields{"offset": c.buffer.Position()})
		}
		c.expire()
	}
	// Only a user's callback that ignores its context takes longer than this. The group does not wait for it.
	retry.Sleep(grace, handled)
}

// list adds a claim to those whose faults Ready tells of, until unlist is called.
func (s *Source) list(c *Claim) (unlist func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims[c] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.claims, c)
	}
}

func commitFields(c offsets.Commit) watermill.LogFields {
	fields, acked := watermill.LogFields{"offset": c.Offset}, int64(0)
	for _, r := range c.Acks {
		acked += r.To - r.From
		fields["acked_beyond_it"] = acked
	}
	return fields
}
