package browser

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/control"
)

const groupPage = "?view=group&name=" + group

// reports waits until the member has reported something of the first partition.
func (s *shop) reports(what string, holds func(control.Partition) bool) {
	s.t.Helper()
	s.until("the partition "+what, func() bool {
		status, err := s.control.Status(s.t.Context(), group) // It fails until the member has joined.
		return err == nil && len(status.Partitions) > 0 && !status.Partitions[0].ReportedAt.IsZero() && holds(status.Partitions[0])
	})
}

func (s *shop) reportsAtAll() {
	s.t.Helper()
	s.reports("has a report", func(control.Partition) bool { return true })
}

// steer opens one of a group's forms.
func (b tab) steer(form string) {
	b.t.Helper()
	b.open(groupPage)
	b.in(".steer").follow(form)
}

func TestPauseHoldsOrdersBackUntilResume(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.reportsAtAll()

	b.open("")
	b.in("header").follow("Groups")
	b.fill("Name contains", "nobody")
	b.follow("Filter")
	b.sees("No group's name contains that")
	b.follow("Show all groups")
	b.in("#groups").sees(group)
	b.audit("groups")
	b.follow(group)
	b.sees("billing-1")
	b.in(".steer").follow("Pause")
	b.fill("For", "1h")
	b.audit("pause")
	b.follow("Review")
	b.confirm("Pause", "the bank is down")
	s.reports("is paused", func(p control.Partition) bool { return p.PausedBy.Operator })
	pauses := s.status().Pauses
	require.Len(t, pauses, 1)
	assert.Equal(t, "on-call: the bank is down", pauses[0].By+": "+pauses[0].Reason)
	assert.False(t, pauses[0].Until.IsZero())

	s.order("ann: 10 EUR")
	b.follow("Back to")
	b.sees("Paused", "the bank is down", "Lag 1")
	b.audit("group-paused")
	assert.Empty(t, s.charges())

	b.in(".steer").follow("Resume")
	b.follow("Review")
	b.confirm("Resume", "the bank is back")
	s.hasCharged("ann: 10 EUR")
	assert.Empty(t, s.status().Pauses)
}

func TestPartitionsAreSortedAndPausedOneByOne(t *testing.T) {
	t.Parallel()
	s := newShopOf(t, 3)
	s.run(group, "billing-1", s.charge)
	s.reportsAtAll()
	b := newTab(t, s.serve())

	b.steer("Pause")
	b.choose("Topic", source)
	b.fill("Partitions", "2")
	b.follow("Review")
	b.confirm("Pause", "one shop is closed")
	var paused []int32
	for _, p := range s.status().Partitions {
		if p.Pause != nil {
			paused = append(paused, p.Partition)
		}
	}
	assert.Equal(t, []int32{2}, paused)

	b.follow("Back to")
	b.in("#partitions tbody tr:first-child").sees("orders/2", "paused")
	b.choose("Topic", source)
	b.choose("Sort by", "Largest lag")
	b.follow("Show")
	assert.Equal(t, "lag", ask[string](b, "value", "Sort by"))
	b.in("#partitions tbody tr:first-child").sees("orders/0")
	b.audit("partitions")
	b.in("#attention").follow("Resume")
	b.confirm("Resume", "it is open")
	assert.Empty(t, s.status().Pauses)
}

func TestLimitReachesTheMemberAndIsLifted(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.reportsAtAll()

	b.expectStatus(http.StatusBadRequest)
	b.steer("Limit")
	b.fill("Rate", "fast")
	b.follow("Review")
	b.sees(`Rate cannot be "fast"`)

	b.steer("Limit")
	b.choose("Topic", source)
	b.fill("Rate", "5")
	b.fill("In flight", "2")
	b.audit("limit")
	b.follow("Review")
	b.confirm("Limit", "the bank is slow")
	s.reports("is limited", func(p control.Partition) bool { return p.RateLimit == 5 && p.InFlightLimit == 2 })

	b.follow("Back to")
	b.in("#orders").follow("Lift")
	b.confirm("Lift", "it is quicker")
	s.reports("has one limit left", func(p control.Partition) bool { return (p.RateLimit == 5) != (p.InFlightLimit == 2) })
}

func TestStuckRecordsAreParkedAndSkipped(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.order("ann: endless", "ann: 20 EUR", "bob: endless", "bob: 40 EUR")
	s.reports("is stuck", func(p control.Partition) bool { return p.Oldest != nil && p.Oldest.Error != "" })

	b.open("")
	b.in("#attention").sees("Stuck", "orders/0@0", "the bank does not answer")
	b.in("#attention").follow(group)
	b.in("#attention").sees("orders/0@0")
	b.audit("group-stuck")
	b.in("#attention").follow("Skip")
	b.confirm("Skip", "a test order")
	s.hasCharged("ann: 20 EUR")

	b.steer("Skip")
	b.fill("Partition", "0")
	b.fill("Offset", "2")
	b.audit("skip")
	b.follow("Review")
	b.confirm("Park", "for later")
	s.until("the record, and the one behind it, are parked", func() bool { return len(s.stillParked()) == 2 })
	assert.Equal(t, []string{"bob: endless", "bob: 40 EUR"}, s.stillParked())
	b.follow("Back to")
	b.in("#requests").sees("a test order", "for later")
}

func TestRewindRunsOrdersAgain(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.order("ann: 10 EUR", "bob: 20 EUR")
	s.WaitCaughtUp(group, source)
	s.reportsAtAll()

	b.steer("Rewind")
	b.choose("Topic", source)
	b.fill("To", "1")
	b.audit("rewind")
	b.follow("Review")
	b.sees("The plan")
	b.audit("rewind-proposal")
	b.confirm("Rewind", "the invoice was lost")
	s.hasCharged("ann: 10 EUR", "bob: 20 EUR", "bob: 20 EUR")
}
