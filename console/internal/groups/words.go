package groups

import (
	"fmt"
	"strconv"
	"time"

	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
)

// unknown stands for a figure that neither Kafka nor a report gives.
const unknown = "–"

type badge struct {
	Tone web.Tone
	Text string
}

func stateBadge(state string) badge {
	switch word := groupinfo.State(state); word {
	case "running":
		return badge{web.Good, word}
	case "rebalancing":
		return badge{web.Warning, word}
	default:
		return badge{web.Neutral, word}
	}
}

// amount takes a negative count for one that is not known.
func amount(n int64) string {
	if n < 0 {
		return unknown
	}
	return web.Number(n)
}

// offsetText leaves the digits ungrouped, so that they can be pasted into a form.
func offsetText(offset int64) string {
	if offset < 0 {
		return unknown
	}
	return strconv.FormatInt(offset, 10)
}

// authored returns "by alice 5 min ago", and the reason if there is one.
func authored(by string, at time.Time, reason string) string {
	text := fmt.Sprintf("by %s %s ago", by, web.Span(max(0, time.Since(at))))
	if reason != "" {
		text += " (“" + reason + "”)"
	}
	return text
}

func pauseEnd(until time.Time) string {
	if until.IsZero() {
		return "until it is resumed"
	}
	return "until " + web.UTC(until)
}

// limitEffect completes a sentence about a limit's scope.
func limitEffect(l control.Limit) string {
	switch {
	case !isExemption(l):
		return "limited to " + groupinfo.LimitAmount(l) + " for each member"
	case l.Rate != nil:
		return "exempt from the group's limit on the rate"
	}
	return "exempt from the group's limit on messages in flight"
}

func isExemption(l control.Limit) bool {
	return l.Rate != nil && *l.Rate == 0 || l.InFlight != nil && *l.InFlight == 0
}

// cells returns a row of a table that has no links.
func cells(texts ...string) []web.Link {
	row := make([]web.Link, len(texts))
	for i, text := range texts {
		row[i].Text = text
	}
	return row
}
