package cli

import (
	"io"
	"time"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/show"
)

// Scripts depend on these fields: add to them, and change none.

type summaryJSON struct {
	Group   string     `json:"group"`
	Handler string     `json:"handler"`
	Error   string     `json:"error"`
	Count   int        `json:"count"`
	Queued  int        `json:"queued"`
	Held    int        `json:"held"`
	HeldBy  []dlq.ID   `json:"held_by,omitempty"`
	Oldest  *time.Time `json:"oldest"`
}

func newSummaryJSON(row dlq.SummaryRow) summaryJSON {
	return summaryJSON{row.Group, row.Handler, row.Error, row.Count, row.Queued, row.Held, row.HeldBy, show.TimeOrNull(row.Oldest)}
}

type resultJSON struct {
	Matched  int  `json:"matched"`
	Resolved int  `json:"resolved"`
	Queued   int  `json:"queued"`
	Failed   int  `json:"failed"`
	DryRun   bool `json:"dry_run"`
}

// writeJSON writes a value with indents.
func writeJSON[T any](out io.Writer, value T) error { return show.EncodeJSON(out, value, "  ") }
