package letters

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/millrace/millrace/console/internal/actions"
	"github.com/millrace/millrace/console/internal/web"
)

func (s *Section) proposePrune(r *web.Request, q *queue) error {
	select {
	case s.searches <- struct{}{}:
		defer func() { <-s.searches }()
	case <-r.Context().Done():
		return context.Cause(r.Context())
	}
	plan, err := q.PlanPrune(r.Context())
	if err != nil {
		return err
	}
	const rule = "Kafka deletes only from a partition's start, so the records behind an unresolved entry stay."
	if plan.Records == 0 {
		return &web.Problem{Status: http.StatusConflict, Title: "There is nothing to prune", Advice: rule + " Resolve the oldest entries first."}
	}
	records := web.Count(plan.Records, "resolved record", "resolved records")
	p := actions.Proposal{
		Title: "Delete " + records + " from " + q.name, Verb: "Delete " + records, Permanent: true, NoHistory: true,
		Back:  web.Link{Text: q.name, URL: q.url("history")},
		Facts: []string{"The records are deleted for good, which keeps the queue quick. Their history stays for 90 days.", rule},
		Table: web.Table{Caption: "The first unresolved entries", Headings: []string{"ID"}, More: max(0, len(plan.KeptBy)-sampleSize)},
		Run: func(ctx context.Context, _, _ string, report func(actions.Report)) error {
			defer q.changed()
			now, err := q.PlanPrune(ctx)
			if err != nil {
				return err
			}
			if now.Records != plan.Records || !slices.Equal(now.KeptBy, plan.KeptBy) && len(plan.KeptBy) > 0 {
				return web.Stale(fmt.Sprintf("The queue has changed, so this would now delete %s. Choose Prune again.", web.Count(now.Records, "record", "records")))
			}
			result, err := q.Prune(ctx)
			report(actions.Report{Figures: []actions.Figure{{Name: "Deleted", Count: result.Resolved}}})
			return err
		},
	}
	for _, id := range plan.KeptBy[:min(len(plan.KeptBy), sampleSize)] {
		p.Table.Rows = append(p.Table.Rows, []web.Link{q.link(id)})
	}
	if plan.Foreign == plan.Records {
		p.Warnings = []string{"None of these records has dead-letter headers, so " + q.name + " may be a live topic. Go on only if you know that it is not."}
	}
	return s.desk.Propose(r, p)
}
