package browser

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/dlq"
)

func TestReplayRunsTheTickedEntriesOnce(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.park("ann: 10 EURO", "bob: 20 EURO", "cy: 30 EURO")

	b.open(entryPage("0-1"))
	b.follow("Replay…")
	b.confirm("Replay 1 entry", "it may work now")
	b.sees("finished with problems", "Failed again 1", "unknown currency")
	b.audit("failed-again")

	s.mend()
	b.open(entriesPage)
	b.click("Entry 0-0")
	b.click("Entry 0-2")
	b.follow("Replay…")
	b.sees("Replay 2 entries of orders.dlq")
	b.audit("proposal")
	assert.Empty(t, s.charges())
	b.confirm("Replay 2 entries", "EURO is accepted")
	b.sees("Resolved 2")
	s.hasCharged("ann: 10 EURO", "cy: 30 EURO")
	assert.Equal(t, []string{"bob: 20 EURO"}, s.stillParked())

	b.follow("Back to")
	b.lists("0-1")
	b.follow("History")
	b.sees("on-call", "EURO is accepted", "2 resolved", "it may work now", "failed")
	b.audit("history")
	b.follow("Activity")
	b.sees("Replay 2 entries of orders.dlq", "Replay entry 0-1 of orders.dlq")
	b.audit("activity")
}

func TestEditReplaysWhatWasTypedOrUploaded(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.park("ann: 10 EURO", "bob: 20 EURO\xff")

	b.open(entryPage("0-0"))
	b.follow("Edit…")
	assert.Equal(t, "ann: 10 EURO", ask[string](b, "value", "Value"))
	b.audit("edit")
	b.fill("Value", "ann: 10 €\nthank you")
	b.follow("Review…")
	b.sees("New value ann: 10 € thank you", "Parked value ann: 10 EURO")
	b.confirm("Replay 1 entry", "a typing error")
	s.hasCharged("ann: 10 €\nthank you")

	file := filepath.Join(t.TempDir(), "order")
	require.NoError(t, os.WriteFile(file, []byte("bob: 20 EUR\xff\r\n"), 0o600))
	b.open(entryPage("0-1"))
	b.follow("Edit…")
	b.sees("has bytes that one would change")
	b.upload(file)
	b.follow("Review…")
	b.confirm("Replay 1 entry", "another")
	s.hasCharged("ann: 10 €\nthank you", "bob: 20 EUR\xff\r\n")
	assert.Empty(t, s.stillParked())
}

func TestIgnoreTakesWhatTheFilterChoseAndPruneDeletesIt(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.park("ann: expired", "bob: expired", "cy: 30 EURO")

	b.open(causesPage)
	b.follow("the card was declined")
	b.follow("Ignore…")
	b.follow("Cancel")
	b.follow("Ignore…")
	s.park("dee: expired")
	b.confirm("Ignore 2 entries", "they have paid in cash")
	assert.Equal(t, []string{"cy: 30 EURO", "dee: expired"}, s.stillParked())
	assert.Empty(t, s.charges())
	b.open(entryPage("0-0"))
	b.sees("This entry is resolved", "they have paid in cash")

	b.open(historyPage)
	b.follow("Prune…")
	b.audit("prune")
	b.confirm("Delete 2 resolved records", "")
	b.sees("Deleted 2")
	_, err := s.queue.AsParked(t.Context(), "0-1")
	require.ErrorIs(t, err, dlq.ErrUnknownID)
	assert.Len(t, s.stillParked(), 2)

	b.expectStatus(http.StatusConflict)
	b.open(historyPage)
	b.follow("Prune…")
	b.sees("There is nothing to prune")
}

func TestFormThatIsSentTwiceActsOnce(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.park("ann: 10 EURO")
	s.mend()
	b.open(entryPage("0-0"))
	b.follow("Republish…")
	other := newTab(t, b.site)
	other.open(b.query())

	b.confirm("Republish 1 entry", "first")
	other.confirm("Republish 1 entry", "second")
	other.sees("That form had been sent before", "first")
	assert.Len(t, s.Messages(source), 2)
}

func TestRepublishWritesToTheSourceOrAnotherTopic(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.CreateTopic("by-hand", 1, nil)
	s.park("ann: 10 EURO", "bob: 20 EURO")
	s.mend()

	b.open(entriesPage)
	b.click("Options")
	b.fill("Only the oldest", "1")
	b.fill("Republish to topic", "by-hand")
	b.follow("Republish…")
	b.confirm("Republish 1 entry", "for the clerks")
	written := s.Messages("by-hand")
	require.Len(t, written, 1)
	assert.Equal(t, "ann: 10 EURO", string(written[0].Payload))

	b.open(entryPage("0-1"))
	b.follow("Republish…")
	b.sees("Back to orders: 1 entry")
	b.confirm("Republish 1 entry", "once more")
	s.hasCharged("bob: 20 EURO")
	assert.Len(t, s.Messages(source), 3)
	assert.Empty(t, s.stillParked())
}

func TestLongReplayShowsItsProgressAndCanBeStopped(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	const parked = 400 // These take longer than any wait of the test's.
	var orders []string
	for i := range parked {
		orders = append(orders, fmt.Sprintf("buyer %d: 10 EURO", i))
	}
	s.order(orders...)
	s.WaitCaughtUp(group, source)
	s.mend()

	b.open(entriesPage)
	b.click("Options")
	b.fill("Entries a second", "1")
	b.follow("Replay…")
	b.begin("Replay 400 entries", "slowly")
	b.counts(`progress[max="400"]:not([value="0"], [value="1"])`, 1)
	b.audit("running")
	b.follow("Activity")
	b.sees("running", "of 400")
	b.follow("Replay 400 entries")
	b.follow("Stop")
	b.sees("Stopped by on-call", "Not begun")

	// A request that was queued before the stop still runs.
	s.until("no entry is queued", func() bool {
		left := s.Parked(deadLetters)
		return !slices.ContainsFunc(left, func(e dlq.Entry) bool { return e.State == dlq.Queued }) && len(left)+len(s.charges()) == parked
	})
	assert.NotEmpty(t, s.charges())
	assert.NotEmpty(t, s.stillParked())
}
