package offsets_test

import (
	"flag"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/offsets"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // the command line overrides it
		panic(err)
	}
	os.Exit(m.Run())
}

type record struct {
	offset int64
	size   int
}

// The model is the log itself, with gaps, and a count of its finished records.
func TestWindowHandsOutTheWholeLogInOrderAndNeverCommitsPastUnfinishedRecords(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var log []record
		for offset := int64(0); len(log) < 2000; offset += int64(1 + len(log)%3) {
			log = append(log, record{offset, 1 + len(log)%7*10})
		}
		var w offsets.Window[record]
		finished, lent := 0, 0

		t.Repeat(map[string]func(*rapid.T){
			"fetch": func(t *rapid.T) {
				n := rapid.IntRange(1, 20).Draw(t, "records")
				for _, r := range log {
					if r.offset >= w.Next() && n > 0 {
						w.Push(r.offset, r.size, r)
						n--
					}
				}
			},
			"read": func(t *rapid.T) {
				i := rapid.IntRange(0, 30).Draw(t, "index")
				got, ok := w.At(i)
				require.Equal(t, i < w.Len(), ok)
				if ok {
					require.Equal(t, log[finished+i], got)
					lent = max(lent, i+1)
				}
			},
			"finish": func(t *rapid.T) {
				for range rapid.IntRange(0, lent).Draw(t, "records") {
					w.Finish()
					finished++
					lent--
				}
			},
			"take back": func(*rapid.T) {
				w.TakeBack()
				lent = 0
			},
			"shed": func(t *rapid.T) {
				limit, before := rapid.IntRange(0, 500).Draw(t, "limit"), w.Len()
				dropped := w.Shed(limit)
				require.Equal(t, w.Len() < before, dropped)
				require.GreaterOrEqual(t, w.Len(), max(lent, min(before, 1)))
				require.True(t, w.Bytes() <= limit || w.Len() == max(lent, 1))
			},
			"": func(t *rapid.T) {
				bytes := 0
				for _, r := range log[finished : finished+w.Len()] {
					bytes += r.size
				}
				require.Equal(t, bytes, w.Bytes())
				if finished < len(log) {
					require.LessOrEqual(t, w.Position(), log[finished].offset)
				}
				if finished > 0 {
					require.Greater(t, w.Position(), log[finished-1].offset)
				}
			},
		})
	})
}

func TestWindowKeepsTheRecordsOfALogThatWasReplaced(t *testing.T) {
	var w offsets.Window[string]
	w.Push(100, 10, "old")
	w.Push(101, 10, "old")
	w.MoveTo(0)
	w.Push(0, 10, "new")

	require.True(t, w.Shed(0))
	require.Equal(t, 2, w.Len())
	require.EqualValues(t, 0, w.Next())

	w.Push(0, 10, "new")
	w.At(2)
	for range 3 {
		require.EqualValues(t, 0, w.Position(), "an old offset would skip records of the new log")
		w.Finish()
	}
	require.EqualValues(t, 1, w.Position())
}

func TestWindowCommitsNeitherPastNorAtTheRecordsThatATruncationTook(t *testing.T) {
	var w offsets.Window[string]
	for offset := range int64(4) {
		w.Push(offset, 10, "old")
	}
	w.Truncate(2)
	require.False(t, w.Shed(0), "they cannot be fetched again")
	w.Push(2, 10, "new")
	w.Push(3, 10, "new")
	require.EqualValues(t, 3, w.PositionAfter([]int64{0, 1, 2}))

	w.At(5)
	for _, position := range []int64{0, 1, 2, 2, 2, 3} {
		require.Equal(t, position, w.Position())
		w.Finish()
	}
	require.EqualValues(t, 4, w.Position())
}
