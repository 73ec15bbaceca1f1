package letters

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/console/internal/actions"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/dlq"
)

// run is an actions.Proposal's.
type run = func(ctx context.Context, by, reason string, report func(actions.Report)) error

// operation is a call of the queue that changes the entries of a query.
type operation func(ctx context.Context, query dlq.Query, by, reason string, progress func(dlq.Result)) (dlq.Result, error)

func (p *plan) processing(o dlq.ProcessOptions) run {
	process := p.running(func(ctx context.Context, query dlq.Query, by, reason string, progress func(dlq.Result)) (dlq.Result, error) {
		o.By, o.Reason, o.OnProgress = by, reason, progress
		return p.queue.Process(ctx, query, o)
	})
	return func(ctx context.Context, by, reason string, report func(actions.Report)) error {
		release, err := p.queue.claims.take(p.rows, o.ToSource || o.ToTopic != "")
		if err != nil {
			return err
		}
		defer release()
		return process(ctx, by, reason, report)
	}
}

// running applies an operation to those of the plan's entries that are still as they were shown.
func (p *plan) running(operate operation) run {
	q, rows := p.queue, p.rows
	return func(ctx context.Context, by, reason string, report func(actions.Report)) error {
		defer q.changed()
		ids, err := q.unchanged(ctx, rows)
		if err != nil {
			return err
		}
		var result dlq.Result
		if len(ids) > 0 {
			result, err = operate(ctx, dlq.Query{IDs: ids}, by, reason, func(r dlq.Result) { report(reportOf(r, len(rows))) })
		}
		if err != nil && result == (dlq.Result{}) {
			return err
		}
		last := reportOf(result, len(rows))
		if result.Failed > 0 {
			last.Table = q.failures(ctx, ids, rows, result.Failed)
		}
		report(last)
		return err
	}
}

// unchanged reads the whole queue, since naming an entry that has been pruned would be an error.
func (q *queue) unchanged(ctx context.Context, rows []*row) (ids []dlq.ID, _ error) {
	planned := byID(rows)
	for e, err := range q.Entries(ctx, dlq.Query{}) {
		if err != nil {
			return nil, err
		}
		if r := planned[e.ID]; r != nil && r.isStill(e) {
			ids = append(ids, e.ID)
		}
	}
	return ids, nil
}

func byID(rows []*row) map[dlq.ID]*row {
	all := make(map[dlq.ID]*row, len(rows))
	for _, r := range rows {
		all[r.ID] = r
	}
	return all
}

func reportOf(r dlq.Result, planned int) actions.Report {
	report := actions.Report{Done: r.Resolved + r.Failed, Total: r.Matched, Trouble: r.Resolved < planned, Figures: []actions.Figure{{Name: "Resolved", Count: r.Resolved}}}
	for _, figure := range []actions.Figure{
		{Name: "Failed again", Count: r.Failed}, {Name: "Queued", Count: r.Queued},
		{Name: "Not begun", Count: r.Matched - r.Resolved - r.Failed - r.Queued}, {Name: "Left alone", Count: planned - r.Matched},
	} {
		if figure.Count > 0 {
			report.Figures = append(report.Figures, figure)
		}
	}
	if r.Queued > 0 {
		report.Notes = append(report.Notes, "A queued entry runs once its consumer group is running and not paused. Stopping takes back no request that is queued.")
	}
	if planned > r.Matched {
		report.Notes = append(report.Notes, fmt.Sprintf("Somebody else had resolved, queued or replayed %s since this was proposed, so this left them alone. The queue's history says who.",
			entries(planned-r.Matched)))
	}
	return report
}

// failures lists the first of the n entries that have failed again. The counts matter more, so an error only cuts the list short.
func (q *queue) failures(ctx context.Context, ids []dlq.ID, rows []*row, n int) web.Table {
	table, before := web.Table{Caption: "Failures", Headings: []string{"ID", "New error"}}, byID(rows)
	for e, err := range q.Entries(ctx, dlq.Query{IDs: ids}) {
		if err != nil || len(table.Rows) == sampleSize {
			break
		}
		if e.Replays > before[e.ID].Replays {
			table.Rows = append(table.Rows, []web.Link{q.link(e.ID), {Text: headline(e.Error)}})
		}
	}
	table.More = max(0, n-len(table.Rows))
	return table
}
