package groups

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/console/internal/actions"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
)

func (s *Section) planPause(r *web.Request, scope control.Scope) (actions.Proposal, error) {
	length, err := spanOf(r, "for", "For")
	if err != nil {
		return actions.Proposal{}, err
	}
	lasts, fact := "until it is resumed", "The pause lasts until somebody resumes it, also through restarts and deploys."
	if length > 0 {
		lasts = "for " + r.Field("for")
		fact = fmt.Sprintf("The pause ends by itself %s after you confirm it. It ends no pause that lasts until it is resumed.", r.Field("for"))
	}
	return s.planOrder(r.Context(), order{
		scope: scope, verb: "Pause", title: fmt.Sprintf("Pause %s %s", groupinfo.ScopeName(scope), lasts),
		facts: []string{"No more messages will start there. Those in flight go on, and the members stay in the group.", fact},
		endsPause: func(p control.Pause) bool {
			return p.Topic == scope.Topic && overlaps(scope, p) && (p.Partition < 0) == (len(scope.Partitions) == 0) && p.Until.IsZero() == (length == 0)
		},
		give: func(ctx context.Context, by, reason string) (control.Change, string, error) {
			var until time.Time
			if length > 0 {
				until = time.Now().Add(length)
			}
			change, err := s.client.Pause(ctx, scope, control.PauseOptions{By: by, Reason: reason, For: length})
			done, inFlight := fmt.Sprintf("Paused %s %s.", groupinfo.ScopeName(scope), pauseEnd(until)), 0
			for _, receipt := range change.Receipts {
				inFlight += receipt.InFlight
			}
			if inFlight > 0 {
				done += fmt.Sprintf(" Still in flight: %s.", web.Count(inFlight, "message", "messages"))
			}
			return change, done, err
		},
	})
}

func (s *Section) planResume(r *web.Request, scope control.Scope) (actions.Proposal, error) {
	return s.planOrder(r.Context(), order{
		scope: scope, verb: "Resume", title: "Resume " + groupinfo.ScopeName(scope),
		facts:     []string{"Messages will start there again. The rest of a wider pause stays, and so does any pause of the program, a handler or the breaker."},
		endsPause: func(p control.Pause) bool { return overlaps(scope, p) },
		needless:  "No operator's pause holds in " + groupinfo.ScopeName(scope) + ". If there was one, somebody has resumed it, or its time is up.",
		give: func(ctx context.Context, by, reason string) (control.Change, string, error) {
			change, err := s.client.Resume(ctx, scope, control.ResumeOptions{By: by, Reason: reason})
			return change, "Resumed " + groupinfo.ScopeName(scope) + ".", err
		},
	})
}

func overlaps(scope control.Scope, p control.Pause) bool {
	return (p.Topic == "" || scope.Topic == "" || p.Topic == scope.Topic) &&
		(p.Partition < 0 || len(scope.Partitions) == 0 || slices.Contains(scope.Partitions, p.Partition))
}

func (s *Section) planLimit(r *web.Request, scope control.Scope) (actions.Proposal, error) {
	rate, inFlight, err := limitsOf(r)
	if err != nil {
		return actions.Proposal{}, err
	}
	if len(scope.Partitions) > 0 {
		return actions.Proposal{}, web.Invalid("A limit is for a group or a topic, so leave Partitions out.")
	}
	name := groupinfo.ScopeName(scope)
	var set, lifted, facts []string
	note := func(limit float64, of, unit string) {
		if limit == 0 {
			lifted = append(lifted, of)
			facts = append(facts, fmt.Sprintf("No operator's limit on %s will hold there. The program's own limit stays.", of))
			return
		}
		set = append(set, groupinfo.Decimal(limit)+" "+unit)
		facts = append(facts, fmt.Sprintf("Each subscription of each member will have at most %s %s. Where the program's own limit is lower, that one holds.", groupinfo.Decimal(limit), unit))
	}
	if rate != nil {
		note(*rate, "the rate", "a second")
	}
	if inFlight != nil {
		note(float64(*inFlight), "the messages in flight", "in flight")
	}
	verb, done, object := "Lift", "Lifted", fmt.Sprintf("the limit on %s of %s", strings.Join(lifted, " and "), name)
	if len(set) > 0 {
		verb, done, object = "Limit", "Limited", fmt.Sprintf("%s to %s for each member", name, strings.Join(set, " and "))
		if len(lifted) > 0 {
			object += ", with no limit on " + lifted[0]
		}
	}
	return s.planOrder(r.Context(), order{
		scope: scope, verb: verb, title: verb + " " + object, facts: facts,
		endsLimit: func(l control.Limit) bool {
			sameKind := l.Rate != nil && rate != nil || l.InFlight != nil && inFlight != nil
			return sameKind && (l.Topic == "" || scope.Topic == "" || l.Topic == scope.Topic)
		},
		give: func(ctx context.Context, by, reason string) (control.Change, string, error) {
			change, err := s.client.Limit(ctx, scope, control.LimitOptions{By: by, Reason: reason, Rate: rate, InFlight: inFlight})
			return change, done + " " + object + ".", err
		},
	})
}

// limitsOf returns nil for a field that is empty.
func limitsOf(r *web.Request) (rate *float64, inFlight *int, err error) {
	if text := r.Field("rate"); text != "" {
		n, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(text, "/s")), 64)
		if err != nil || n < 0 || math.IsNaN(n) || math.IsInf(n, 0) {
			return nil, nil, web.Invalid("Rate cannot be %q: give a number of messages a second, such as 50 or 0.5, or 0 to lift the limit.", text)
		}
		rate = &n
	}
	if text := r.Field("in-flight"); text != "" {
		n, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return nil, nil, web.Invalid("In flight cannot be %q: give a whole number of messages, such as 8, or 0 to lift the limit.", text)
		}
		inFlight = new(int(n))
	}
	if rate == nil && inFlight == nil {
		return nil, nil, web.Invalid("Give a Rate, In flight or both. 0 lifts a limit.")
	}
	return rate, inFlight, nil
}
