package lanes_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/lanes"
)

type item struct {
	key       string
	urgent    bool
	restUntil time.Time          // is zero again once the item has started
	lane      *lanes.Lane[*item] // while it runs
}

// naive is every unfinished item, in the order of its coming.
type naive struct {
	items   []*item
	ordered bool
	now     time.Time
}

func (n *naive) matching(match func(*item) bool) []*item {
	return slices.DeleteFunc(append([]*item{}, n.items...), func(it *item) bool { return !match(it) })
}

func (n *naive) sharesLane(a, b *item) bool { return a == b || n.ordered && a.key == b.key }

// queue returns the items of one's lane that are as urgent as it is.
func (n *naive) queue(it *item) []*item {
	return n.matching(func(other *item) bool { return n.sharesLane(it, other) && other.urgent == it.urgent })
}

// isHeldUp reports whether an item's lane is running, or has an item that is more urgent.
func (n *naive) isHeldUp(it *item) bool {
	return slices.ContainsFunc(n.items, func(other *item) bool {
		return n.sharesLane(it, other) && (other.lane != nil || other.urgent && !it.urgent)
	})
}

// mayJoin reports whether an item could start now, together with those before it.
func (n *naive) mayJoin(it *item) bool {
	return !n.isHeldUp(it) && !n.queue(it)[0].restUntil.After(n.now)
}

// mustCount is mayJoin, but not for a lane that has rested: the Scheduler may not have looked at the clock since.
func (n *naive) mustCount(it *item) bool { return n.mayJoin(it) && n.queue(it)[0].restUntil.IsZero() }

func (n *naive) mayRun(it *item) bool { return n.mayJoin(it) && n.queue(it)[0] == it }

func (n *naive) remove(it *item) {
	n.items = slices.DeleteFunc(n.items, func(other *item) bool { return other == it })
}

// world drives a Scheduler and a naive one side by side.
type world struct {
	naive
	s                    *lanes.Scheduler[*item]
	extensions, advances int
}

func (w *world) newItem(t *rapid.T, urgent bool) *item {
	it := &item{key: rapid.SampledFrom([]string{"", "a", "b", "c"}).Draw(t, "key"), urgent: urgent}
	w.items = append(w.items, it)
	return it
}

func (w *world) add(t *rapid.T) {
	it := w.newItem(t, false)
	waiting, blocked := w.s.Add([]byte(it.key), it)
	require.Equal(t, w.mayRun(it), waiting == nil)
	require.True(t, waiting == nil || *waiting == it)
	require.Equal(t, !slices.Contains(slices.Collect(w.s.Ready()), it), blocked)
}

func (w *world) next(t *rapid.T) {
	arrived := rapid.IntRange(0, 3).Draw(t, "arrived")
	choose := w.s.Next
	if rapid.IntRange(0, 3).Draw(t, "probe") == 0 {
		choose = func(now time.Time, more func() bool) (*lanes.Lane[*item], *item) { return w.s.Probe(now, more, 3) }
	}
	lane, it := choose(w.now, func() bool {
		if arrived--; arrived >= 0 {
			w.add(t)
		}
		return arrived >= 0
	})
	if lane != nil {
		require.True(t, w.mayRun(it))
		it.lane, it.restUntil = lane, time.Time{}
		w.extend(t, it)
		return
	}
	require.Negative(t, arrived, "it did not look further")
	require.False(t, slices.ContainsFunc(w.items, w.mayRun), "one could run")
	for _, it := range w.items {
		require.True(t, !it.restUntil.After(w.now) || !w.s.NextRetry().IsZero() && !w.s.NextRetry().After(it.restUntil), "it would oversleep")
	}
}

// extend starts some of the items behind one that has just started.
func (w *world) extend(t *rapid.T, first *item) {
	following := w.queue(first)[1:]
	for range rapid.IntRange(0, len(following)).Draw(t, "extensions") {
		requireSame(t, following, first.lane.Following())
		first.lane.Extend()
		following[0].lane, following = first.lane, following[1:]
		w.extensions++
	}
	requireSame(t, following, first.lane.Following())
}

// requireSame compares items by identity, since many are equal.
func requireSame(t *rapid.T, want, got []*item) {
	require.True(t, slices.Equal(want, got), "want %v, got %v", want, got)
}

// endCall finishes some leading items of a lane that runs, and returns the oldest that is left, with the lane.
func (w *world) endCall(t *rapid.T, mayBeUrgent bool) (*item, *lanes.Lane[*item]) {
	all := w.matching(func(it *item) bool { return it.lane != nil && (mayBeUrgent || !it.urgent) })
	if len(all) == 0 {
		t.Skip("nothing runs")
	}
	lane := all[rapid.IntRange(0, len(all)-1).Draw(t, "running")].lane
	call := w.matching(func(it *item) bool { return it.lane == lane })
	finished := rapid.IntRange(0, len(call)-1).Draw(t, "finished")
	for i, it := range call {
		it.lane = nil
		if i < finished {
			lane.Advance()
			w.remove(it)
			w.advances++
		}
	}
	left := call[finished]
	requireSame(t, w.matching(func(it *item) bool { return w.sharesLane(left, it) && !it.urgent }), lane.Items())
	return left, lane
}

// waits reports whether an item is behind another of its key, and is neither running nor urgent.
func (w *world) waits(it *item) bool { return !it.urgent && it.lane == nil && w.queue(it)[0] != it }

func (w *world) check(t *rapid.T) {
	ready, waiting := slices.Collect(w.s.Ready()), slices.Collect(w.s.Waiting())
	require.Len(t, ready, w.s.Load())
	require.Len(t, w.matching(func(it *item) bool { return slices.Contains(ready, it) }), len(ready), "each is unfinished, and comes once")
	require.Len(t, w.matching(w.waits), len(waiting))
	for _, it := range w.items {
		isReady := slices.Contains(ready, it)
		require.True(t, isReady && w.mayJoin(it) || !isReady && !w.mustCount(it), "ready: %t", isReady)
		require.Equal(t, w.waits(it), slices.Contains(waiting, it))
	}
}

func (w *world) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"": w.check, "add": w.add, "next": w.next, "next too": w.next,
		"urgent": func(t *rapid.T) {
			it := w.newItem(t, true)
			w.s.AddUrgent([]byte(it.key), it)
		},
		"done": func(t *rapid.T) {
			it, lane := w.endCall(t, true)
			w.s.Done(lane)
			w.remove(it)
		},
		"retry": func(t *rapid.T) {
			it, lane := w.endCall(t, false)
			it.restUntil = w.now.Add(time.Duration(rapid.IntRange(0, 3).Draw(t, "rest")))
			w.s.Retry(lane, it, it.restUntil)
		},
		"put back": func(t *rapid.T) {
			it, lane := w.endCall(t, true)
			w.s.PutBack(lane, it)
		},
		"drop": func(*rapid.T) {
			if waiting := w.matching(w.waits); len(waiting) > 0 {
				last := waiting[len(waiting)-1]
				w.s.DropLast([]byte(last.key))
				w.remove(last)
			}
		},
		"tick": func(*rapid.T) { w.now = w.now.Add(1) },
	}
}

func TestSchedulerRunsJustWhatANaiveOneMay(t *testing.T) {
	extensions, advances := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		w := &world{naive: naive{ordered: rapid.IntRange(0, 3).Draw(t, "ordered") < 3, now: time.Unix(1, 0)}}
		w.s = lanes.NewScheduler[*item](w.ordered)
		t.Repeat(w.actions())
		extensions, advances = extensions+w.extensions, advances+w.advances
	})
	require.Greater(t, min(extensions, advances), 50, "the random runs must have calls of several items")
}
