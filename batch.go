package millrace

import (
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/msgctx"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/source"
)

// batch is a set of records that are in flight together. It drains as a whole
// as soon as one of its claims does.
type batch struct {
	members []member // each partition's in order
	lanes   []*lane  // those with members
	bytes   int
	idle    bool // it is empty because nothing has come for IdleInterval

	halted, expired chan struct{} // closed when one of its claims is draining, has expired
	halt, expire    func()
	done            chan struct{} // closed when every member is settled
}

func newBatch(members []member) *batch {
	b := &batch{members: members, halted: make(chan struct{}), expired: make(chan struct{}), done: make(chan struct{})}
	b.halt = sync.OnceFunc(func() { close(b.halted) })
	b.expire = sync.OnceFunc(func() { close(b.expired) })
	return b
}

// draining does not wait for a claim's goroutine to halt the batch.
func (b *batch) draining() bool {
	return slices.ContainsFunc(b.lanes, func(l *lane) bool { return !l.claim.Live() })
}

func (b *batch) add(l *lane) {
	l.enrolled, l.result = true, acked
	b.lanes = append(b.lanes, l)
}

// introduce tells each member's context of the others, for Checkpoint.
func (b *batch) introduce(whole bool) {
	shared := &msgctx.Batch{Members: make([]*msgctx.Context, 0, len(b.members)), Whole: whole}
	for i := range b.members {
		m := &b.members[i]
		ctx := m.ctx
		if m.skipped() {
			ctx = &msgctx.Context{Record: m.record, Owner: &m.lane.claim.owner, Replay: m.replay, LogVersion: int32(m.version)}
			ctx.Parked.Store(true) // or as good as
		}
		ctx.Batch, shared.Members = shared, append(shared.Members, ctx)
	}
}

// lane is a claim's place in a batcher. But for batch, only the batcher's goroutine uses it.
type lane struct {
	claim *claim
	batch *batch // the one that holds its records; guarded by batcher.mu

	enrolled  bool           // it has members in the current batch
	replay    *replay.Replay // taken from the claim, and in no batch yet
	taken     int            // its live records in the current batch
	result    outcome        // acked, until one of those is not
	restUntil time.Time      // it gives no records before this

	pauses pauses
	// Unfinished records that are parked, or that OnUnmarshalError has let go. They do not come again with those around them.
	skipped map[*sarama.ConsumerMessage]bool
}

type member struct {
	attempt
	lane    *lane
	record  *sarama.ConsumerMessage
	replay  *replay.Replay // nil for a live record
	version source.LogVersion
	sent    bool
}

func (m *member) noteSent() {
	if m.sent = !m.skipped(); m.sent {
		m.lane.claim.tally.inFlight.Add(1)
	}
}

// settle must be called once for each member, in order. A record is finished
// only if all before it in its partition are; the rest stay in the claim, and
// so come again.
func (m member) settle(result outcome) {
	if m.sent {
		m.lane.claim.tally.inFlight.Add(-1)
	}
	defer m.lane.claim.end(m.attempt, m.unless(result))
	if m.replay != nil {
		m.lane.claim.settleReplay(m.replay, result)
		return
	}
	if m.lane.result == acked {
		m.lane.result = m.unless(result)
	}
	switch {
	case m.lane.result == acked:
		m.lane.claim.Finish(1)
		if m.skipped() {
			delete(m.lane.skipped, m.record)
		}
	case !m.skipped() && m.ctx.Parked.Load():
		m.lane.skipped[m.record] = true
	}
}

// settleAcked does for a batch that was sent and has succeeded what settle would, but once per lane.
// It returns false, and does nothing, if there are replays or skipped records.
func (b *batch) settleAcked() bool {
	if slices.ContainsFunc(b.members, func(m member) bool { return !m.sent || m.replay != nil }) {
		return false
	}
	for _, l := range b.lanes {
		if l.taken > 0 {
			l.claim.Finish(l.taken)
			l.claim.tally.inFlight.Add(-int64(l.taken))
		}
	}
	for i := range b.members {
		b.members[i].lane.claim.end(b.members[i].attempt, acked)
	}
	return true
}

// withdraw settles a replay that was called off while its batch gathered, and reports whether it did.
func (m member) withdraw() bool {
	off := m.lane.claim.calledOff(m.replay)
	if off {
		m.settle(abandoned)
	}
	return off
}
