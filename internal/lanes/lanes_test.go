package lanes_test

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/lanes"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.steps": "60", "rapid.checks": "100"} {
		if err := flag.Set(name, value); err != nil { // the command line overrides it
			panic(err)
		}
	}
	m.Run()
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
