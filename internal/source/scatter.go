package source

import (
	"bytes"
	"math"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// stuckAfter is how long one record must hold a full claim before that is logged.
	stuckAfter = time.Second
	// jumpBytes is how much of what an earlier owner has finished is worth a new fetch to pass over.
	jumpBytes = 8 << 20
)

// scatter is the side of a Claim whose records finish in any order. It is guarded by the Claim's mutex.
type scatter struct {
	tracker   offsets.Tracker
	budget    int // for the tracker
	revision  int // counts the records that were finished through Done
	out       int // records taken and not done
	outBytes  int
	shrunk    bool   // the share has, and they still outweigh it
	overdrawn bool   // so the model should try to give some back
	lastKey   []byte // of the record taken last
	chained   bool   // that record is still the tracker's newest

	full     string // what keeps intake paused, or ""
	watching bool
	reported int64 // the position that was last logged as stuck
}

func newScatter(inGroup bool) scatter {
	if inGroup {
		return scatter{budget: acksBudget, reported: noCommit}
	}
	return scatter{budget: math.MaxInt32, reported: noCommit}
}

// Taken is a record that may finish out of turn.
type Taken struct {
	Record  *sarama.ConsumerMessage
	Version LogVersion
	size    int
	span    *offsets.Span // nil for a record that the log no longer has
}

// Keep gives the record memory of its own. One that stays long would pin its finished neighbours.
func (t *Taken) Keep() {
	if RecordBytes(t.Record) <= fetch.LargeRecord {
		t.Record = alone(t.Record)
	}
}

// Take hands out the next record, unless none has arrived or the commit's metadata has
// no room for another. keyOrder promises that each key's records finish in order.
// A claim is read either through Take and Done, or through At and Finish.
func (c *Claim) Take(keyOrder bool) (Taken, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b, ok := c.window.At(0)
	if c.starved = !ok; !ok {
		if c.atShare() {
			c.noteFull("the partition's share of MaxBufferedBytes")
		}
		return Taken{}, false
	}

	record := b.record
	t, stale := Taken{Record: record, Version: b.version}, false
	if t.size, stale = c.window.Oldest(); !stale {
		follows := keyOrder && c.chained && bytes.Equal(c.lastKey, record.Key)
		if t.span = c.tracker.Admit(record.Offset, follows, c.budget); t.span == nil {
			c.noteFull("the commit's metadata")
			return Taken{}, false
		}
		c.lastKey, c.chained = append(c.lastKey[:0], record.Key...), true
	}
	c.window.Finish()
	c.out, c.outBytes, c.full = c.out+1, c.outBytes+t.size, ""
	c.refill()
	return t, true
}

// Done marks a taken record as finished, so that the commit may pass it or note it.
func (c *Claim) Done(t Taken) {
	c.mu.Lock()
	defer c.mu.Unlock()
	newest, position := c.tracker.IsNewest(t.span), c.positionLocked()
	if c.tracker.Finish(t.span); position != c.positionLocked() {
		c.oldestSince = sinceStart()
	}
	c.out, c.outBytes, c.revision = c.out-1, c.outBytes-t.size, c.revision+1
	if c.shrunk && (newest && !c.tracker.IsNewest(t.span) || c.outBytes <= c.share) { // it may have been in GiveBack's way
		c.checkOverdrawn()
	}
	c.refill()
	c.noteEnd()
}

func (c *Claim) checkOverdrawn() {
	c.shrunk = c.shrunk && c.outBytes > c.share
	if c.overdrawn = c.shrunk; c.overdrawn {
		retry.Signal(c.wake)
	}
}

// Overdrawn reports, once, that the share has shrunk below the taken records. Wake is called when it does.
func (c *Claim) Overdrawn() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	was := c.overdrawn
	c.overdrawn = false
	return was
}

// GiveBack drops a taken record that has not begun, to be fetched again. It
// refuses unless the claim is above its share, and this is its newest unfinished record.
func (c *Claim) GiveBack(t Taken) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.outBytes <= c.share || !c.tracker.GiveBack(t.span, t.Record.Offset, c.window.Position()) {
		return false
	}
	c.window.Restart(t.Record.Offset)
	c.cut()
	c.out, c.outBytes, c.chained = c.out-1, c.outBytes-t.size, false
	return true
}

// passFinished moves past a record that an earlier owner has finished, as it has all up to another offset.
func (c *Claim) passFinished(offset, to int64, size int) {
	if to-c.next > jumpBytes/int64(size)+1 {
		c.advance(max(offset+1, min(to, c.bound)))
		c.cut()
	} else {
		c.advance(offset + 1)
	}
}

// noteFull logs the record that holds the claim, unless it soon finishes.
func (c *Claim) noteFull(what string) {
	position := c.positionLocked()
	if c.full = what; c.watching || position == c.reported {
		return
	}
	c.watching = true
	time.AfterFunc(stuckAfter, func() {
		c.mu.Lock()
		c.watching = false
		full, stuck := c.full, c.positionLocked() == position
		switch {
		case full == "" || retry.Stopped(c.Draining()):
			stuck = false
		case stuck:
			c.reported = position
		default:
			c.noteFull(full)
		}
		c.mu.Unlock()
		if stuck {
			c.logger.Info("Intake pauses until the partition's oldest unfinished records are acked",
				watermill.LogFields{"kafka_partition_offset": position, "full": full})
		}
	})
}
