package tests

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// blockingStyles run nothing of a partition past a message that fails.
var blockingStyles = slices.Concat(serialStyles, batchHandlers)

// startWithCommonBad returns a paused program that has lately proven three messages bad, with errDeclined.
func (r *rig) startWithCommonBad() (p program, bad func(id) bool) {
	r.t.Helper()
	bad = func(i id) bool { return i.partition == 0 && i.n < 3 }
	r.db.reject(bad, errDeclined)
	r.fill(3, 0)
	r.fill(2000, int32(r.partitions-1))
	r.settings.Breaker.MaxWait = patience
	if batches := r.settings.BatchConsumerConfig; batches != nil {
		batches.MaxBatchSize = 10
	}
	r.settings.MaxRate = 100 // The healthy messages last for as long as the bad ones need them.
	p = r.startTogether()
	until(r.t, "the bad messages are parked", func() bool { return r.parked() == 3 })
	require.NoError(r.t, p.SetMaxRate("", 0))
	r.awaitAllCommitted()
	p.Pause("")
	return p, bad
}

func TestFamiliarBadMessagesFirstInEveryPartitionAreParked(t *testing.T) {
	t.Parallel()
	for _, partitions := range []int{2, 8} {
		t.Run(fmt.Sprint(partitions), func(t *testing.T) {
			eachStyle(t, reacting(blockingStyles, parks), func(t *testing.T, s style) {
				r := newBreakerRig(t, s, partitions)
				p, bad := r.startWithCommonBad()
				var heads []id
				for partition := range int32(partitions) {
					heads = append(heads, id{partition, r.published[partition]})
				}
				r.db.reject(oneOf(heads...), errDeclined)
				r.fill(20)
				p.awaitRecordsOf(partitions)
				p.Resume("")
				r.requireParkedAmidTraffic(func(i id) bool { return bad(i) || oneOf(heads...)(i) })
			})
		})
	}
}

func TestOutageParksNothingThoughBadMessagesAreCommon(t *testing.T) {
	eachStyle(t, reacting(blockingStyles, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 2)
		p, bad := r.startWithCommonBad()
		r.db.down.Store(true)
		r.fill(20)
		p.awaitRecordsOf(2)
		p.Resume("")
		p.awaitBreaker(millrace.BreakerOpen)
		r.db.awaitMoreCalls(4)
		r.db.down.Store(false)
		r.requireDone(r.publishedIDs(bad)...)
	})
}

func TestOutageWithTheErrorOfBadMessagesParksOnlyAFew(t *testing.T) {
	eachStyle(t, reacting(blockingStyles, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 4)
		p, _ := r.startWithCommonBad()
		// The waits between probes keep doubling, so the calls are counted from the opening, however late the test sees that.
		var sinceOpening atomic.Int32
		before := p.openings()
		r.db.onCall(func(context.Context, dbCall) error {
			if p.openings() > before {
				sinceOpening.Add(1)
			}
			return errDeclined
		})
		r.fill(20)
		p.awaitRecordsOf(4)
		p.Resume("")
		until(t, "twelve calls have followed the opening", func() bool { return sinceOpening.Load() >= 12 })
		require.LessOrEqual(t, r.parked(), 3+5)
		require.True(t, p.breakerIs(millrace.BreakerOpen))
	})
}

func TestOutageThatMeetsOnlyBadMessagesOpensTheBreakerAndEnds(t *testing.T) {
	eachStyle(t, reacting(serialStyles[1:], parks, marksTransient), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 4)
		r.settings.Breaker.MaxWait = patience
		bad := func(i id) bool { return i.partition < 3 && i.n == 0 }
		var waiting atomic.Int32
		outage := make(chan struct{})
		r.db.onCall(func(_ context.Context, c dbCall) error {
			if !c.holds(bad) {
				return nil
			}
			if c.rows[0].info.Attempt == 2 {
				waiting.Add(1)
				<-outage
			}
			if r.db.down.Load() {
				return nil // The database's own error follows.
			}
			return errDeclined
		})
		r.fill(20, 0, 1, 2)
		p := r.startTogether()
		until(t, "each bad message has failed once", func() bool { return waiting.Load() >= 3 })
		r.fill(1, 3)
		until(t, "that has proven them bad", func() bool { return p.sumStats(func(p millrace.PartitionStats) int { return int(p.Acked) }) == 1 })
		r.db.down.Store(true)
		close(outage)

		r.rideOut(p)
		r.requireParkedAmidTraffic(bad)
	})
}

func TestProbeThatFailsWithAnotherErrorIsSoonFollowed(t *testing.T) {
	t.Parallel()
	r := newBreakerRig(t, reacting(serialStyles, parks)[1], 3)
	r.settings.Breaker = &millrace.BreakerConfig{MinWait: time.Millisecond, MaxWait: time.Hour}
	r.fill(5)
	r.db.down.Store(true)
	p := r.startTogether()
	p.awaitBreaker(millrace.BreakerOpen)
	r.db.reject(func(id) bool { return true }, errDeclined)
	r.db.awaitMoreCalls(20) // If every wait doubled, these would take a quarter of an hour.
	require.Zero(t, r.parked())
}
