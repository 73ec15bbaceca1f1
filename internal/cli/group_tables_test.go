package cli

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
)

// largeGroup is a healthy one of 100 members and 1,000 partitions.
func largeGroup() control.Status {
	status := control.Status{Group: "billing", State: "Stable"}
	for i := range 100 {
		status.Members = append(status.Members, control.Member{ID: fmt.Sprint("id-", i), Name: fmt.Sprint("pod-", i), ReportedAt: time.Now()})
	}
	for i := range int32(1000) {
		status.Partitions = append(status.Partitions, control.Partition{
			Topic: "orders", Partition: i, Owner: status.Members[i/10].ID, Lag: int64(i), ReportedAt: time.Now(), Oldest: &control.Record{Offset: 7},
		})
	}
	return status
}

func TestStatusOfAThousandPartitionsLeadsWithTheStuckOne(t *testing.T) {
	status := largeGroup()
	status.Partitions[500].Oldest = &control.Record{Offset: 42, Age: 200 * time.Second, Attempts: 3}
	text := statusPage(io.Discard, status, false).String()
	require.Contains(t, text, "Needs attention:\n- orders/500@42 is unfinished after 3m20s and 3 failed attempts.\n  Its error is not known. Add control.Middleware")
	require.Regexp(t, `\nPARTITION .*\norders/500 .*\norders/999 `, text)
	require.Contains(t, text, "and 976 more partitions")
	require.Less(t, strings.Count(text, "\n"), 60)
	require.Equal(t, 1000, strings.Count(statusPage(io.Discard, status, true).String(), "\norders/"))
}

func TestOldRecordIsStuckOnlyIfItDoesNotJustWait(t *testing.T) {
	status := largeGroup()
	limited, hung := &status.Partitions[1], &status.Partitions[2]
	limited.Oldest, limited.RateLimit, limited.InFlight = &control.Record{Age: time.Hour}, 0.01, 0
	hung.Oldest, hung.PausedBy.Program, hung.InFlight = &control.Record{Age: time.Hour}, true, 1
	text := statusPage(io.Discard, status, false).String()
	require.NotContains(t, text, "orders/1@0 is unfinished")
	require.Contains(t, text, "orders/2@0 is unfinished after 1h and 0 failed attempts, with 1 in flight, so a handler may hang")
}

func TestStatusStaysShortWhenEverythingFails(t *testing.T) {
	status := largeGroup()
	pause := control.Pause{Partition: -1, By: "on-call", At: time.Now()}
	status.Pauses = []control.Pause{pause}
	for i := range status.Partitions {
		p := &status.Partitions[i]
		p.Oldest, p.Breaker, p.Fault, p.Pause = &control.Record{Attempts: 1, Error: "down"}, millrace.BreakerOpen, fmt.Sprint("fault ", i), &pause
	}
	text := statusPage(io.Discard, status, false).String()
	require.Contains(t, text, "The breaker is open for orders/0, orders/1, orders/2, orders/3, orders/4 and 995 more.")
	require.Contains(t, text, "Paused: the whole group, by on-call")
	require.NotContains(t, text, "millrace group skip", "in an outage the record is not at fault")
	require.Less(t, strings.Count(text, "\n"), 70)
}

func TestOldReportIsShownAsOld(t *testing.T) {
	status, then := largeGroup(), time.Now().Add(-5*time.Hour)
	status.Members[70].ReportedAt, status.Members[70].Old = then, true
	p := &status.Partitions[700]
	p.ReportedAt, p.Old, p.Rate = then, true, 50
	text := statusPage(io.Discard, status, false).String()
	require.Contains(t, text, ", 0/s.\n\nNeeds attention:\n- Old reports from pod-70 (5h ago).")
	require.Regexp(t, `\nPARTITION .*\norders/700 .*OLD: reported 5h ago\n`, text)
	require.Regexp(t, `\nMEMBER .*\npod-70 .*OLD: 5h ago`, text)
}

func TestEndOfAPauseIsRoundedToTheNearestUnit(t *testing.T) {
	require.Contains(t, pauseEnd(time.Now().Add(2*day-5*time.Second)), "(in 2d)")
}
