package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/console/internal/actions"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
	"github.com/millrace/millrace/internal/show"
)

// mostMoves bounds the partitions that a proposal or an outcome lists. Its totals count them all.
const mostMoves = 50

// shownKey is the most characters of a key that a proposal shows.
const shownKey = 2000

// request is a planned skip or rewind, with the words for it.
type request struct {
	*control.Plan
	verb, done, object string // are as in "Skip", "Skipped" and "orders/3@1042 of group billing"
	rewinds            bool
}

func (s *Section) planSkip(r *web.Request, scope control.Scope) (actions.Proposal, error) {
	partition, partitionErr := strconv.ParseUint(r.Field("partition"), 10, 31)
	offset, offsetErr := strconv.ParseUint(r.Field("offset"), 10, 63)
	expiry, err := spanOf(r, "expires", "Expires after")
	switch {
	case scope.Topic == "":
		err = web.Invalid("Topic is empty: choose that of the record.")
	case partitionErr != nil:
		err = web.Invalid("Partition cannot be %q: give one number, such as 3.", r.Field("partition"))
	case offsetErr != nil:
		err = web.Invalid("Offset cannot be %q: give a whole number, such as 1042. The group's page shows each partition's oldest unfinished record.", r.Field("offset"))
	}
	if err != nil {
		return actions.Proposal{}, err
	}
	scope.Partitions = []int32{int32(partition)}
	park := r.Field("park") != "" && r.Field("park") != "false"
	plan, err := s.client.PlanSkip(r.Context(), scope, int64(offset), control.SkipOptions{By: r.User.Name, Park: park, Queue: r.Field("queue"), Expiry: expiry})
	if err != nil {
		return actions.Proposal{}, err
	}

	q := request{Plan: plan, verb: "Skip", done: "Skipped", object: groupinfo.RecordName(scope.Topic, int32(partition), int64(offset)) + " of group " + scope.Group}
	if park {
		q.verb, q.done, q.object = "Park", "Parked", q.object+" in "+cmp.Or(plan.Queue, "its dead-letter queue")
	}
	p := s.proposal(q)
	p.Facts = []string{fmt.Sprintf("This one record, written at %s, will count as finished without running. Every other ack is kept.", web.UTC(plan.Timestamp))}
	if plan.Live {
		p.Facts = append(p.Facts, "Its partition drains first, and its handler is cancelled if that is running. If the record finishes before then, nothing changes.")
	}
	if park {
		p.Facts = append(p.Facts, "The record goes to the dead-letter queue, from where you can replay it once the cause is mended.")
	} else {
		p.Permanent, p.Warnings = true, append(p.Warnings, "The record is not parked, so it will never run. Its key's later messages run as if it had succeeded.")
	}
	if len(plan.Key) > 0 {
		p.Texts = []actions.Text{{Heading: "The record's key", Body: show.Cell(plan.Key, shownKey)}}
	}
	return p, nil
}

func (s *Section) planRewind(r *web.Request, scope control.Scope) (actions.Proposal, error) {
	place, err := groupinfo.ParsePlace("To", r.Field("to"))
	if err != nil {
		return actions.Proposal{}, web.Invalid("%v.", err)
	}
	expiry, err := spanOf(r, "expires", "Expires after")
	if err != nil {
		return actions.Proposal{}, err
	}
	plan, err := s.client.PlanRewind(r.Context(), scope, place, control.RewindOptions{By: r.User.Name, Expiry: expiry})
	if err != nil {
		return actions.Proposal{}, err
	}

	p := s.proposal(request{Plan: plan, verb: "Rewind", done: "Rewound", object: groupinfo.ScopeName(scope) + " to " + placeName(place), rewinds: true})
	total, toNewest := groupinfo.EffectOf(plan.Moves), place == control.Newest()
	p.Permanent, p.Table = true, movesTable("The plan", plan.Moves)
	p.Facts = []string{
		fmt.Sprintf("This moves %s, %v. The counts are of offsets, so they include transactions' markers and compacted holes.", web.Count(len(plan.Moves), "partition", "partitions"), total),
		"The offsets to go to are fixed now, however late you confirm. All before them will count as finished.",
	}
	if !toNewest {
		p.Facts[1] += " All from there on will run, also what was acked."
	}
	if plan.Live {
		p.Facts = append(p.Facts, "The group is running, so the counts will have moved by the time of the rewind. Each partition drains first.")
	}
	if total.Passed > 0 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("This moves forward over %s, which will never run.", web.Count(total.Passed, "unfinished record", "unfinished records")))
	}
	if total.Repeated > 0 && plan.Queue != "" {
		p.Warnings = append(p.Warnings, fmt.Sprintf("Parked records run again too, and keep their entries in %s. Ignore those, or a replay runs them once more.", plan.Queue))
	}
	if apply := p.Run; !toNewest { // A move to the newest repeats nothing, wherever the group is by then.
		p.Run = func(ctx context.Context, by, reason string, report func(actions.Report)) error {
			if err := s.checkProgress(ctx, plan); err != nil {
				return err
			}
			return apply(ctx, by, reason, report)
		}
	}
	return p, nil
}

// placeName writes a time as the other pages do.
func placeName(place control.Place) string {
	if at, err := time.Parse(time.RFC3339, place.String()); err == nil {
		return web.UTC(at)
	}
	return groupinfo.PlaceName(place)
}

// checkProgress refuses a rewind that the group's work has made into another than was shown: one of a
// stopped group, whose counts were exact, or a move forward to where the group has passed since.
func (s *Section) checkProgress(ctx context.Context, plan *control.Plan) error {
	status, err := s.client.Status(ctx, plan.Group)
	if err != nil {
		return err
	}
	committed := map[partitionID]int64{}
	for _, p := range status.Partitions {
		committed[partitionID{p.Topic, p.Partition}] = p.Committed
	}
	for _, m := range plan.Moves {
		now := committed[partitionID{m.Topic, m.Partition}]
		if now > max(m.From, m.Offset) && (!plan.Live || m.Passed > 0) {
			return web.Stale(fmt.Sprintf("%s has gone on to offset %d since this was proposed, so the rewind would repeat records that were not shown. Look at the group, and choose again.",
				groupinfo.PartitionName(m.Topic, m.Partition), now))
		}
	}
	return nil
}

// proposal returns what skips and rewinds have in common. It applies the very Plan that it shows, so control can tell what others have asked for since.
func (s *Section) proposal(q request) actions.Proposal {
	p := actions.Proposal{Title: q.verb + " " + q.object, Verb: q.verb}
	if e := q.Earlier; e != nil {
		p.Warnings = []string{fmt.Sprintf("There is an earlier request: %s, %s: %s.", groupinfo.RequestSubject(*e), authored(e.By, e.At, e.Reason), groupinfo.RequestResult(*e))}
	}
	p.Run = func(ctx context.Context, _, reason string, report func(actions.Report)) error {
		plan, err := q.WithReason(reason)
		if err != nil {
			return err
		}
		report(actions.Report{Notes: []string{"Waiting for the group. Stop ends only the waiting: a request that is stored stays open until it expires."}})
		outcome, err := s.client.Apply(ctx, plan)
		report(q.report(outcome, err, ctx.Err() != nil))
		if errors.Is(err, control.ErrRefused) && groupinfo.MovesIn(outcome.Request, control.Refused) == len(outcome.Moves) {
			return web.Stale("It cannot be done: " + strings.TrimPrefix(err.Error(), "refused: ") + ".")
		}
		return err
	}
	return p
}

// report tells what Apply has returned. The page of a stopped action shows no error, so the notes must say all.
func (q request) report(outcome control.Outcome, err error, stopped bool) (r actions.Report) {
	note := func(format string, values ...any) { r.Notes = append(r.Notes, fmt.Sprintf(format, values...)) }
	if outcome.ID == "" {
		if stopped {
			note("No request is known to be stored, but one that was on its way stays open until it expires. The group's page shows it if so. The call ended with: %v.", err)
		}
		return r
	}
	if outcome.Joined {
		note("The same was asked for %s, so this joined that request and made no other.", authored(outcome.By, outcome.At, outcome.Reason))
	}
	done := groupinfo.MovesIn(outcome.Request, control.Done)
	switch {
	case done == len(outcome.Moves) && !q.rewinds:
		note("%s %s.", q.done, q.object)
	case done == len(outcome.Moves):
		note("%s %s, %v.", q.done, q.object, groupinfo.EffectOf(outcome.Moves))
	case done > 0:
		note("%s only %d of %d partitions, %v.", q.done, done, len(outcome.Moves), groupinfo.EffectOf(outcome.Moves))
	case groupinfo.MovesIn(outcome.Request, control.Refused) == len(outcome.Moves):
		note("Nothing was %s, and the group is as it was.", strings.ToLower(q.done))
	}
	if groupinfo.RequestState(outcome.Request) == control.Open {
		note("Request %s stays open, and can still take effect until %s. The group's page shows what becomes of it.", outcome.ID, web.UTC(outcome.Expires))
	}
	if q.rewinds {
		r.Table = movesTable("Moves", outcome.Moves)
	}
	return r
}

// movesTable has a column for the moves' states if they have any.
func movesTable(caption string, moves []control.Move) web.Table {
	t := web.Table{Caption: caption, Headings: []string{"Partition", "From", "To", "Passed over", "Repeated"}, More: max(0, len(moves)-mostMoves)}
	answered := len(moves) > 0 && moves[0].State != ""
	if answered {
		t.Headings = append(t.Headings, "State")
	}
	for _, m := range groupinfo.LeadingMoves(moves, mostMoves) {
		passed, repeated := unknown, unknown
		if groupinfo.Counted(m) {
			passed, repeated = web.Number(m.Passed), web.Number(m.Repeated)
		}
		row := cells(groupinfo.PartitionName(m.Topic, m.Partition), offsetText(m.From), offsetText(m.Offset), passed, repeated)
		if answered {
			row = append(row, web.Link{Text: strings.TrimSuffix(string(m.State)+": "+m.Refusal, ": ")})
		}
		t.Rows = append(t.Rows, row)
	}
	return t
}
