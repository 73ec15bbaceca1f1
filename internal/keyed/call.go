package keyed

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/lanes"
)

// call is one call of a batch handler. It has no members if it is an idle call.
type call struct {
	members []member // key by key
	parts   []part
	stop    <-chan struct{} // is closed once the call may no longer be sent
	sending []*member       // those that have a message, in the order in which the handler gets them
}

// part is the members of one key, in order.
type part struct {
	lane     *lanes.Lane[task]
	from, to int
	blocked  bool // a member that is settled must come again
}

// member is a task in a call.
type member struct {
	task
	part    int // the index of its key's part
	pass    deliver.Pass
	attempt deliver.Attempt // has no message if the task's end is known without the handler
	answer  deliver.Outcome
	end     end
}

// do makes the messages, has the handler called, and finishes the records that it has acked.
func (c *call) do(p *Partition) {
	for _, part := range c.parts {
		c.prepare(p.claim, c.members[part.from:part.to])
	}
	if len(c.sending) > 0 || len(c.members) == 0 {
		c.send(p)
	}
	c.settle(p.claim)
	p.claim.Sync()
}

// prepare makes the messages of one key. After a task that must wait, the later ones wait too.
func (c *call) prepare(owner *deliver.Claim, members []member) {
	sending, waits := len(c.sending), false
	for i := range members {
		m := &members[i]
		m.end = end{result: deliver.Withheld}
		switch {
		case waits:
			owner.Refund(m.pass)
		case m.replay != nil:
			m.prepareReplay(owner)
		case len(c.sending) > sending:
			m.attempt, _ = owner.PrepareBehind(m.Record, m.Version, m.pass)
		default:
			m.prepareOldest(owner)
		}
		if m.attempt.Skipped() {
			waits = !m.over(m.end)
		} else {
			c.sending = append(c.sending, m)
		}
	}
}

// prepareOldest makes the message of a live record that has no unfinished one of its key before it.
func (m *member) prepareOldest(owner *deliver.Claim) {
	a, rest := owner.Prepare(m.Record, m.Version, m.pass, &m.rests)
	switch {
	case rest > 0:
		m.end = end{result: deliver.Nacked, rest: rest}
	case a.Skipped():
		owner.FinishTaken(a, m.Taken)
		m.end.result = deliver.Acked
	default:
		m.attempt = a
	}
}

func (m *member) prepareReplay(owner *deliver.Claim) {
	if owner.CalledOff(m.replay) {
		owner.Refund(m.pass)
		m.end.result = deliver.Abandoned
		return
	}
	a, ok := owner.PrepareReplay(m.replay, m.pass)
	switch {
	case !ok:
		m.end.result = deliver.Nacked
	case a.Skipped():
		m.end.result = deliver.Acked
	default:
		m.attempt = a
	}
}

// send passes the messages to the handler, replays first and then in their partition's order, and notes each one's answer.
func (c *call) send(p *Partition) {
	inOrder := func(a, b *member) int {
		if aReplays, bReplays := a.replay != nil, b.replay != nil; aReplays != bReplays {
			if aReplays {
				return -1
			}
			return 1
		}
		return cmp.Compare(a.number, b.number)
	}
	slices.SortFunc(c.sending, inOrder)
	contexts := make([]*deliver.Context, len(c.sending))
	for i, m := range c.sending {
		contexts[i] = m.attempt.Context
	}

	results, sent := p.config.Batches.Send(p.claim, contexts, c.stop)
	draining := !p.claim.Live()
	for i, m := range c.sending {
		switch {
		case !sent:
			m.answer = p.claim.Unsent(m.attempt)
		case results[i] == nil || m.attempt.Context.Counted():
			m.answer = deliver.Acked
		case draining: // A failure during a drain does not count as a nack.
			m.answer = deliver.Abandoned
		case results[i] == batch.ErrBehind: //nolint:errorlint // it is this very value
			m.answer = deliver.Withheld
		default:
			m.answer = deliver.Nacked
			if m.replay != nil && m.replay.Failure() == nil {
				m.replay.Fail(results[i])
			}
		}
	}
}

// settle ends the deliveries.
func (c *call) settle(owner *deliver.Claim) {
	if owner.Transacts() { // Outputs with the batch's context span keys, so they keep their order only in that of the handler's calls.
		defer owner.Together()()
		for _, m := range c.sending {
			m.settle(owner, &c.parts[m.part].blocked)
		}
		return
	}
	for i := range slices.Backward(c.parts) { // A breaker keeps the latest success, so in this order it has fewer to note.
		part := &c.parts[i]
		for j := part.from; j < part.to; j++ {
			c.members[j].settle(owner, &part.blocked)
		}
	}
}

// settle ends the member's delivery, after those before it of its key. Its record is finished only if none of those has blocked the key.
func (m *member) settle(owner *deliver.Claim, blocked *bool) {
	if !m.attempt.Skipped() {
		if *blocked && m.answer == deliver.Acked {
			m.answer = deliver.Withheld
		}
		if m.answer == deliver.Acked && m.replay == nil {
			owner.FinishTaken(m.attempt, m.Taken)
		}
		m.end.ran = m.answer == deliver.Nacked
		m.end.result, m.end.rest = owner.End(m.attempt, m.answer)
	}
	*blocked = *blocked || !m.over(m.end)
	if *blocked && m.replay != nil {
		m.replay.Fail(nil)
	}
}

// finish frees the call's keys.
func (c *call) finish(p *Partition) {
	unfinished := false
	for _, part := range c.parts {
		members := c.members[part.from:part.to]
		for len(members) > 1 && members[0].over(members[0].end) {
			p.settleReplay(&members[0].task, members[0].end)
			part.lane.Advance()
			members = members[1:]
		}
		first := &members[0]
		if first.replay != nil {
			p.replays += len(members) - 1
		} else if !first.over(first.end) {
			unfinished = true
			waiting := part.lane.Items()
			for i := 1; i < len(members); i++ {
				waiting[i].keep()
			}
		}
		p.release(part.lane, &first.task, first.end)
	}
	if unfinished && p.claim.Unordered().AboveShare() { // The call's records could not be given back while it ran.
		p.giveBack()
	}

	p.calls.running--
	p.calls.idling, p.calls.quietSince = false, time.Now()
	clear(c.members)
	clear(c.parts)
	clear(c.sending)
	*c = call{members: c.members[:0], parts: c.parts[:0], sending: c.sending[:0]}
	p.calls.spare = c
}
