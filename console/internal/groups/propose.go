package groups

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/millrace/millrace/console/internal/actions"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
)

// planner works out a change from its form. It reads the cluster itself, since a proposal must not rest on a kept reading.
type planner func(*web.Request, control.Scope) (actions.Proposal, error)

// proposing returns the handler of a change's form.
func (s *Section) proposing(plan planner) web.Handler {
	return func(r *web.Request) error {
		scope, err := scopeOf(r)
		if err != nil {
			return err
		}
		select {
		case s.planning <- struct{}{}:
			defer func() { <-s.planning }()
		default:
			return web.Busy(fmt.Sprintf("%d changes of groups are being worked out, which is the limit. Nothing was done; try again in a moment.", mostPlans))
		}
		proposal, err := plan(r, scope)
		if err != nil {
			return explain(err)
		}
		run := proposal.Run
		proposal.Back = groupLink(scope.Group)
		proposal.Run = func(ctx context.Context, by, reason string, report func(actions.Report)) error {
			defer s.list.Expire()
			defer s.groups.Expire()
			return run(ctx, by, reason, report)
		}
		return s.desk.Propose(r, proposal)
	}
}

// inLabels names the forms' labels where package control names its fields.
var inLabels = strings.NewReplacer(
	"invalid Place", "invalid To", "invalid Expiry", "invalid Expires after", "give its topic as the Queue", "give its topic as the Queue, in the group's Skip form",
)

// explain turns control's refusal of a plan into a Problem. It returns any other error as it is.
func explain(err error) error {
	if _, ok := errors.AsType[*web.Problem](err); ok {
		return err
	}
	text := inLabels.Replace(err.Error())
	refused := errors.Is(err, control.ErrRefused)
	switch {
	case refused && strings.Contains(text, "already finished"):
		return web.Stale("Kafka has moved on: " + strings.TrimPrefix(text, "refused: ") + ". The group's page shows what is unfinished now.")
	case refused, errors.Is(err, control.ErrNotFound), strings.HasPrefix(text, "invalid "),
		strings.HasSuffix(text, "stop the group first"), strings.Contains(text, "as the Queue"):
		return web.Invalid("It cannot be done: %s.", strings.TrimPrefix(text, "refused: "))
	}
	return err
}
