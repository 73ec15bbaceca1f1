package offsets_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/offsets"
)

func covers(acks []offsets.Range, offset int64) bool {
	return slices.ContainsFunc(acks, func(r offsets.Range) bool { return r.From <= offset && offset < r.To })
}

// The model is a log with gaps and keys, and a flag per record. Each owner knows only what the last one packed.
func TestTrackerNeitherLosesNorForgetsAnAck(t *testing.T) {
	const budget = 520
	type entry struct {
		offset int64
		key    int
		done   bool
		span   *offsets.Span // while it is admitted and not done
	}
	rapid.Check(t, func(t *rapid.T) {
		log, keys := make([]entry, 400), rapid.IntRange(1, 9).Draw(t, "keys")
		for i, offset := 0, int64(5); i < len(log); i++ {
			log[i] = entry{offset: offset, key: rapid.IntRange(1, keys).Draw(t, "key")}
			offset += rapid.SampledFrom([]int64{1, 1, 1, 1, 1, 1, 2, 1 << 30}).Draw(t, "step")
		}
		var (
			tracker offsets.Tracker
			next    int // the record at the frontier
			lastKey int
			lost    []entry
		)
		frontier := func() int64 { return log[next].offset }
		admitted := func() (all []int) {
			for i := range next {
				if log[i].span != nil {
					all = append(all, i)
				}
			}
			return all
		}

		t.Repeat(map[string]func(*rapid.T){
			"admit": func(t *rapid.T) {
				for n := rapid.IntRange(1, 60).Draw(t, "n"); n > 0 && next < len(log)-1; n, next = n-1, next+1 {
					e := &log[next]
					to, skip := tracker.Inherited(e.offset)
					require.Equal(t, e.done, skip, "record %d", next)
					if skip {
						require.False(t, slices.ContainsFunc(log[next:], func(e entry) bool { return e.offset < to && !e.done }))
						continue
					}
					if e.span = tracker.Admit(e.offset, e.key == lastKey, budget); e.span == nil {
						require.NotEmpty(t, admitted(), "it would stall")
						return
					}
					lastKey = e.key
				}
			},
			"finish": func(t *rapid.T) {
				for range rapid.IntRange(1, 20).Draw(t, "n") {
					key := rapid.IntRange(1, keys).Draw(t, "key")
					if i := slices.IndexFunc(log, func(e entry) bool { return e.key == key && e.span != nil }); i >= 0 {
						tracker.Finish(log[i].span)
						log[i].span, log[i].done = nil, true
					}
				}
			},
			"give back": func(t *rapid.T) {
				all := admitted()
				for _, i := range all[:max(0, len(all)-1)] {
					require.False(t, tracker.GiveBack(log[i].span, log[i].offset, frontier()))
				}
				if len(all) > 0 {
					i := all[len(all)-1]
					require.True(t, tracker.GiveBack(log[i].span, log[i].offset, frontier()))
					log[i].span, next, lastKey = nil, i, 0
				}
			},
			// The log's records from some offset on are now others, and those of the old that were admitted finish later.
			"truncate": func(t *rapid.T) {
				from := rapid.IntRange(0, len(log)-1).Draw(t, "from")
				tracker.Truncate(log[from].offset)
				for i := from; i < len(log); i++ {
					if log[i].span != nil {
						lost = append(lost, entry{key: log[i].key, span: log[i].span})
					}
					log[i].span, log[i].done = nil, false
				}
				next, lastKey = min(next, from), 0
			},
			"finish a lost one": func(*rapid.T) {
				// It waits for the earlier records of its key.
				if len(lost) > 0 && !slices.ContainsFunc(log, func(e entry) bool { return e.span == lost[0].span }) {
					tracker.Finish(lost[0].span)
					lost = lost[1:]
				}
			},
			"change owner": func(t *rapid.T) {
				base := tracker.Position(frontier())
				acks, ok := offsets.Unpack(base, offsets.Pack(base, tracker.Acks(frontier()), budget/8))
				require.True(t, ok)
				tracker, lastKey, lost = offsets.Tracker{}, 0, nil
				tracker.Inherit(acks)
				next = slices.IndexFunc(log, func(e entry) bool { return e.offset >= base })
				for i := range log {
					log[i].span = nil
				}
			},
			"": func(t *rapid.T) {
				base, acks := tracker.Position(frontier()), tracker.Acks(frontier())
				for i, e := range log {
					if e.done != (e.offset < base || covers(acks, e.offset)) {
						t.Fatalf("record %d: done is %v", i, e.done)
					}
				}
				require.LessOrEqual(t, len(offsets.Pack(base, acks, math.MaxInt32)), budget/8)
			},
		})
	})
}

// A budget far above the slack, where the weights themselves must hold.
func TestAcksFitTheBudgetInAnyOrder(t *testing.T) {
	const budget = 8000
	for stride := 2; stride <= 9; stride++ {
		for run := 1; run < stride; run++ {
			var (
				tracker offsets.Tracker
				spans   []*offsets.Span
			)
			for refused := false; !refused; {
				from := len(spans)
				for span := tracker.Admit(int64(from), false, budget); span != nil; span = tracker.Admit(int64(len(spans)), false, budget) {
					spans = append(spans, span)
				}
				for i := from; i < len(spans); i++ {
					if i%stride >= run {
						tracker.Finish(spans[i])
					}
				}
				refused = len(spans) == from
			}
			size := 8 * len(offsets.Pack(0, tracker.Acks(int64(len(spans))), math.MaxInt32))
			require.LessOrEqual(t, size, budget, "%d of %d unfinished", run, stride)
			require.Greater(t, size, budget/4, "%d of %d unfinished: it paused far too early", run, stride)
		}
	}
}

func TestPackDropsTheHighestAcks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base := rapid.Int64Range(0, 1<<40).Draw(t, "base")
		var acks []offsets.Range
		for at := base - 1; len(acks) < 30; at = acks[len(acks)-1].To {
			from := at + rapid.Int64Range(1, 1<<40).Draw(t, "unfinished")
			acks = append(acks, offsets.Range{From: from, To: from + rapid.Int64Range(1, 1<<40).Draw(t, "finished")})
		}
		limit := rapid.IntRange(-1, 700).Draw(t, "limit")
		packed := offsets.Pack(base, acks, limit)
		got, ok := offsets.Unpack(base, packed)
		require.True(t, ok)
		require.LessOrEqual(t, len(packed), max(limit, 0))
		require.True(t, slices.Equal(acks[:len(got)], got))
		require.True(t, len(got) == len(acks) || len(packed) > limit-21)
	})
}
