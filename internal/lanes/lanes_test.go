package lanes_test

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/lanes"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // the command line overrides it
		panic(err)
	}
	m.Run()
}

type item struct {
	key       string
	urgent    bool
	restUntil time.Time
	lane      *lanes.Lane[*item] // while it runs
}

// naive is every unfinished item, in the order of its coming.
type naive struct {
	items   []*item
	ordered bool
	now     time.Time
}

func (n *naive) mayRun(it *item) bool {
	for i, other := range n.items {
		before := other.urgent && !it.urgent || other.urgent == it.urgent && i < slices.Index(n.items, it)
		if n.ordered && other.key == it.key && (other.lane != nil || before) {
			return false
		}
	}
	return it.lane == nil && !it.restUntil.After(n.now)
}

func (n *naive) remove(it *item) {
	n.items = slices.DeleteFunc(n.items, func(other *item) bool { return other == it })
}

func TestSchedulerRunsJustWhatANaiveOneMay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := &naive{ordered: rapid.Bool().Draw(t, "ordered"), now: time.Unix(1, 0)}
		s := lanes.NewScheduler[*item](n.ordered)
		newItem := func(t *rapid.T, urgent bool) *item {
			it := &item{key: rapid.SampledFrom([]string{"", "a", "b", "c"}).Draw(t, "key"), urgent: urgent}
			n.items = append(n.items, it)
			return it
		}
		running := func(t *rapid.T) *item {
			all := slices.DeleteFunc(slices.Clone(n.items), func(it *item) bool { return it.lane == nil })
			if len(all) == 0 {
				t.Skip("nothing runs")
			}
			return all[rapid.IntRange(0, len(all)-1).Draw(t, "running")]
		}
		next := func(t *rapid.T) {
			arrived := rapid.IntRange(0, 3).Draw(t, "arrived")
			choose := s.Next
			if rapid.IntRange(0, 3).Draw(t, "probe") == 0 {
				choose = func(now time.Time, more func() bool) (*lanes.Lane[*item], *item) { return s.Probe(now, more, 3) }
			}
			lane, it := choose(n.now, func() bool {
				if arrived--; arrived >= 0 {
					it := newItem(t, false)
					waiting, _ := s.Add([]byte(it.key), it)
					require.Equal(t, n.mayRun(it), waiting == nil)
				}
				return arrived >= 0
			})
			if lane != nil {
				require.True(t, n.mayRun(it))
				it.lane = lane
				return
			}
			require.Negative(t, arrived, "it did not look further")
			require.False(t, slices.ContainsFunc(n.items, n.mayRun), "one could run")
			for _, it := range n.items {
				require.True(t, !it.restUntil.After(n.now) || !s.NextRetry().IsZero() && !s.NextRetry().After(it.restUntil), "it would oversleep")
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"next": next, "next too": next,
			"urgent": func(t *rapid.T) {
				it := newItem(t, true)
				s.AddUrgent([]byte(it.key), it)
			},
			"done": func(t *rapid.T) {
				it := running(t)
				s.Done(it.lane)
				n.remove(it)
			},
			"retry": func(t *rapid.T) {
				it := running(t)
				if it.urgent {
					t.Skip("it runs once")
				}
				it.restUntil = n.now.Add(time.Duration(rapid.IntRange(0, 3).Draw(t, "rest")))
				s.Retry(it.lane, it, it.restUntil)
				it.lane = nil
			},
			"put back": func(t *rapid.T) {
				it := running(t)
				s.PutBack(it.lane, it)
				it.lane = nil
			},
			"drop": func(*rapid.T) {
				waiting := slices.Collect(s.Waiting())
				for _, it := range slices.Backward(n.items) {
					if slices.Contains(waiting, it) {
						s.DropLast([]byte(it.key))
						n.remove(it)
						return
					}
				}
			},
			"tick": func(*rapid.T) { n.now = n.now.Add(1) },
		})
	})
}

func TestRetriesAndNewItemsTakeTurns(t *testing.T) {
	s, now := lanes.NewScheduler[bool](false), time.Unix(1, 0)
	retries := 0
	for range 100 {
		lane, retried := s.Next(now, func() bool {
			waiting, _ := s.Add(nil, false)
			return waiting == nil
		})
		if s.Retry(lane, true, now); retried {
			retries++
		}
	}
	require.Equal(t, 50, retries)
}

func TestProbeTakesTheNewestItemWithinItsReach(t *testing.T) {
	s, last := lanes.NewScheduler[int](false), 0
	_, item := s.Probe(time.Unix(1, 0), func() bool {
		last++
		waiting, _ := s.Add(nil, last)
		return waiting == nil
	}, 100)
	require.Equal(t, 100, item)
}

func TestNoSlotIsFreeUntilFewerAreTakenThanThereNowAre(t *testing.T) {
	slots, h := lanes.NewSlots[int](3), &lanes.Holder[int]{Wants: true}
	slots.Join(h)
	for range 3 {
		slots.Take(slots.Due())
	}
	slots.Resize(1)
	for range 3 {
		require.Nil(t, slots.Due())
		slots.Free(h)
	}
	require.Same(t, h, slots.Due())
}

func TestFreeSlotGoesToTheHolderWithTheFewestOrOneThatIsPassedOver(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		slots, held, passed := lanes.NewSlots[int](5), make([]int, 3), make([]int, 3)
		holders := []*lanes.Holder[int]{{Value: 0}, {Value: 1}, {Value: 2}}
		for _, h := range holders {
			slots.Join(h)
		}
		t.Repeat(map[string]func(*rapid.T){
			"want": func(t *rapid.T) {
				holders[rapid.IntRange(0, 2).Draw(t, "holder")].Wants = rapid.Bool().Draw(t, "wants")
			},
			"free": func(t *rapid.T) {
				if i := rapid.IntRange(0, 2).Draw(t, "holder"); held[i] > 0 {
					held[i]--
					slots.Free(holders[i])
				}
			},
			"take": func(t *rapid.T) {
				due, full := slots.Due(), held[0]+held[1]+held[2] == 5
				require.False(t, full && due != nil)
				overdue := func(i int) bool { return holders[i].Wants && passed[i] > 6 && held[i] < 2 }
				for i, h := range holders {
					require.True(t, full || !h.Wants || due != nil && due.Wants && (overdue(due.Value) || held[due.Value] <= held[i] && !overdue(i)))
				}
				if due != nil {
					for i := range passed {
						passed[i]++
					}
					passed[due.Value] = 0
					held[due.Value]++
					slots.Take(due)
				}
			},
		})
	})
}
