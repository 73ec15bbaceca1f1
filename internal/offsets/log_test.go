package offsets_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/offsets"
)

// The model is each offset's epoch. The reader passes over some records, and later meets a log that has parted from its own.
func TestLogAgreesWithItselfAndWithNothingWrittenAfterAParting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		epochs := rapid.SliceOfN(rapid.Int32Range(0, 50), 1, 80).Draw(t, "epochs")
		slices.Sort(epochs)
		leader := epochs[len(epochs)-1] + rapid.Int32Range(0, 2).Draw(t, "idle elections")

		var log offsets.Log
		for offset, epoch := range epochs {
			next := int64(offset + 1)
			if rapid.Bool().Draw(t, "read") {
				log = log.With(offsets.Epoch{Number: epoch, From: next - 1, To: next})
			} else if offset == len(epochs)-1 || rapid.Bool().Draw(t, "stops after it") {
				log = log.Read(offsets.Topic{ID: "orders"}, leader, next)
			}
		}
		end := rapid.Int64Range(1, int64(len(epochs))).Draw(t, "commit")
		stored := offsets.Log{}.With(log.Below(end).Last())

		for _, known := range []offsets.Log{log, log.Below(end), stored} {
			require.GreaterOrEqual(t, known.End(), end)
			require.True(t, known.NeedsCheck(leader+1))
			require.False(t, known.CheckedUnder(leader+1).NeedsCheck(leader+1))
			for offset := range known.End() {
				require.True(t, known.Agrees(offset, epochs[offset]), "offset %d", offset)
				require.False(t, known.Agrees(offset, leader+1), "offset %d", offset)
			}
		}
	})
}

// Two replicas take turns: the second leader's records are lost too, and the first's come back.
func TestLogTellsAnEarlierEpochFromItsOwn(t *testing.T) {
	log := offsets.Log{}.With(offsets.Epoch{Number: 0, From: 0, To: 1000}).With(offsets.Epoch{Number: 1, From: 1000, To: 1015})
	require.True(t, log.Agrees(999, 0))
	require.False(t, log.Agrees(1000, 0))
}
