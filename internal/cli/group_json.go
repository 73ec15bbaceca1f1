package cli

import (
	"time"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
	"github.com/millrace/millrace/internal/show"
)

// Scripts depend on these fields: add to them, and change none. Every field is always
// there. A number, a time or an object is null where there is none, or it is not known.

func orNull[T any](value T, known bool) *T {
	if !known {
		return nil
	}
	return &value
}

// orEmpty never returns nil, which JSON would write as null.
func orEmpty[T any](all []T) []T { return append([]T{}, all...) }

type groupJSON struct {
	Group     string   `json:"group"`
	State     string   `json:"state"`
	Members   int      `json:"members"`
	Reporting int      `json:"reporting"`
	Topics    []string `json:"topics"`
	Lag       int64    `json:"lag"`
	Paused    bool     `json:"paused"`
	Limited   bool     `json:"limited"`
	Warning   string   `json:"warning"`
}

func newGroupJSON(g control.Group) groupJSON {
	return groupJSON{g.Name, g.State, g.Members, g.Reporting, orEmpty(g.Topics), g.Lag, g.Paused, g.Limited, g.Warning}
}

type statusJSON struct {
	Group      string              `json:"group"`
	State      string              `json:"state"`
	At         time.Time           `json:"at"`
	Members    []memberJSON        `json:"members"`
	Partitions []partitionJSON     `json:"partitions"`
	Pauses     []pauseJSON         `json:"pauses"`
	Limits     []limitJSON         `json:"limits"`
	Requests   []statusRequestJSON `json:"requests"`
	Warnings   []string            `json:"warnings"`
}

func newStatusJSON(s control.Status) statusJSON {
	return statusJSON{
		Group: s.Group, State: s.State, At: time.Now().UTC(), Warnings: orEmpty(s.Warnings),
		Members: convert(s.Members, newMemberJSON), Partitions: convert(s.Partitions, newPartitionJSON),
		Pauses: convert(s.Pauses, newPauseJSON), Limits: convert(s.Limits, newLimitJSON),
		Requests: convert(s.Requests, func(r control.Request) statusRequestJSON {
			return statusRequestJSON{newRequestJSON(r), convert(r.Moves, newMoveJSON)}
		}),
	}
}

type memberJSON struct {
	ID         string     `json:"id"`
	ClientID   string     `json:"client_id"`
	Host       string     `json:"host"`
	Name       string     `json:"name"`
	Model      string     `json:"model"`
	ReportedAt *time.Time `json:"reported_at"`
	ReportOld  bool       `json:"report_old"`
	Fault      string     `json:"fault"`
}

func newMemberJSON(m control.Member) memberJSON {
	return memberJSON{m.ID, m.ClientID, m.Host, m.Name, m.Model, show.TimeOrNull(m.ReportedAt), m.Old, m.Fault}
}

type partitionJSON struct {
	Topic          string      `json:"topic"`
	Partition      int32       `json:"partition"`
	Owner          string      `json:"owner"`
	Committed      *int64      `json:"committed"`
	End            *int64      `json:"end"`
	Lag            *int64      `json:"lag"`
	FinishedBeyond int64       `json:"finished_beyond"`
	Oldest         *oldestJSON `json:"oldest"`
	Pause          *pauseJSON  `json:"pause"`
	ReportedAt     *time.Time  `json:"reported_at"`
	ReportOld      bool        `json:"report_old"`
	InFlight       *int        `json:"in_flight"`
	Rate           *float64    `json:"rate"`
	PausedBy       []string    `json:"paused_by"`
	Breaker        *string     `json:"breaker"`
	RateLimit      *float64    `json:"rate_limit"`
	InFlightLimit  *int        `json:"in_flight_limit"`
	Fault          string      `json:"fault"`
}

type oldestJSON struct {
	Record     string   `json:"record"`
	Offset     int64    `json:"offset"`
	AgeSeconds *float64 `json:"age_seconds"`
	Attempts   *int     `json:"attempts"`
	Error      string   `json:"error"`
}

func newPartitionJSON(p control.Partition) partitionJSON {
	reported := !p.ReportedAt.IsZero()
	j := partitionJSON{
		Topic: p.Topic, Partition: p.Partition, Owner: p.Owner, FinishedBeyond: p.FinishedBeyond,
		Committed: orNull(p.Committed, p.Committed >= 0), End: orNull(p.End, p.End >= 0), Lag: orNull(p.Lag, p.Lag >= 0),
		ReportedAt: show.TimeOrNull(p.ReportedAt), ReportOld: p.Old, InFlight: orNull(p.InFlight, reported), Rate: orNull(p.Rate, reported),
		PausedBy: []string{}, Breaker: orNull(p.Breaker.String(), reported), Fault: p.Fault,
		RateLimit: orNull(p.RateLimit, p.RateLimit > 0), InFlightLimit: orNull(p.InFlightLimit, p.InFlightLimit > 0),
	}
	if o := p.Oldest; o != nil {
		j.Oldest = &oldestJSON{groupinfo.RecordName(p.Topic, p.Partition, o.Offset), o.Offset, orNull(o.Age.Seconds(), reported), orNull(o.Attempts, reported), o.Error}
	}
	if p.Pause != nil {
		j.Pause = new(newPauseJSON(*p.Pause))
	}
	for _, owner := range []struct {
		name   string
		pauses bool
	}{{"operator", p.PausedBy.Operator}, {"program", p.PausedBy.Program}, {"handler", p.PausedBy.Handler}, {"breaker", p.PausedBy.Breaker}} {
		if owner.pauses {
			j.PausedBy = append(j.PausedBy, owner.name)
		}
	}
	return j
}

type authorJSON struct {
	By     string    `json:"by"`
	Reason string    `json:"reason"`
	At     time.Time `json:"at"`
}

type pauseJSON struct {
	Topic     string `json:"topic"`
	Partition *int32 `json:"partition"`
	authorJSON
	Until *time.Time `json:"until"`
}

func newPauseJSON(p control.Pause) pauseJSON {
	return pauseJSON{p.Topic, orNull(p.Partition, p.Partition >= 0), authorJSON{p.By, p.Reason, show.InRange(p.At)}, show.TimeOrNull(p.Until)}
}

type limitJSON struct {
	Topic    string   `json:"topic"`
	Rate     *float64 `json:"rate"`
	InFlight *int     `json:"in_flight"`
	authorJSON
}

func newLimitJSON(l control.Limit) limitJSON {
	return limitJSON{l.Topic, l.Rate, l.InFlight, authorJSON{l.By, l.Reason, show.InRange(l.At)}}
}

type requestJSON struct {
	ID     string        `json:"id"`
	Action string        `json:"action"`
	To     string        `json:"to"`
	State  control.State `json:"state"`
	authorJSON
	Expires time.Time `json:"expires"`
}

func newRequestJSON(r control.Request) requestJSON {
	return requestJSON{r.ID, r.Action, r.To, groupinfo.RequestState(r), authorJSON{r.By, r.Reason, show.InRange(r.At)}, show.InRange(r.Expires)}
}

type statusRequestJSON struct {
	requestJSON
	Moves []moveJSON `json:"moves"`
}

type moveJSON struct {
	Topic     string        `json:"topic"`
	Partition int32         `json:"partition"`
	Offset    int64         `json:"offset"`
	From      *int64        `json:"from"`
	Passed    *int64        `json:"passed"`
	Repeated  *int64        `json:"repeated"`
	State     control.State `json:"state"`
	Refusal   string        `json:"refusal"`
}

func newMoveJSON(m control.Move) moveJSON {
	if m.State == "" {
		m.State = "planned"
	}
	return moveJSON{m.Topic, m.Partition, m.Offset, orNull(m.From, m.From >= 0), orNull(m.Passed, groupinfo.Counted(m)), orNull(m.Repeated, groupinfo.Counted(m)), m.State, m.Refusal}
}

// changeJSON is written for a pause, a resume or a limit only once that is stored.
type changeJSON struct {
	Group       string        `json:"group"`
	Topic       string        `json:"topic"`
	Partitions  []int32       `json:"partitions"`
	Members     []receiptJSON `json:"members"`
	EndedPauses []pauseJSON   `json:"ended_pauses"`
	EndedLimits []limitJSON   `json:"ended_limits"`
}

type receiptJSON struct {
	ID       string `json:"id"`
	ClientID string `json:"client_id"`
	Host     string `json:"host"`
	Name     string `json:"name"`
	Applied  bool   `json:"applied"`
	Problem  string `json:"problem"`
	InFlight *int   `json:"in_flight"`
}

func newChangeJSON(scope control.Scope, change control.Change) changeJSON {
	return changeJSON{scope.Group, scope.Topic, orEmpty(scope.Partitions), convert(change.Receipts, func(r control.Receipt) receiptJSON {
		applied := r.Problem == ""
		return receiptJSON{r.ID, r.ClientID, r.Host, r.Name, applied, r.Problem, orNull(r.InFlight, applied)}
	}), convert(change.EndedPauses, newPauseJSON), convert(change.EndedLimits, newLimitJSON)}
}

type pauseChangeJSON struct {
	changeJSON
	Until *time.Time `json:"until"`
}

type limitChangeJSON struct {
	changeJSON
	Rate     *float64 `json:"rate"`
	InFlight *int     `json:"in_flight"`
}

// outcomeJSON is what skip and rewind write.
type outcomeJSON struct {
	Group    string       `json:"group"`
	Action   string       `json:"action"`
	DryRun   bool         `json:"dry_run"`
	Live     bool         `json:"live"`
	Passed   int64        `json:"passed"`
	Repeated int64        `json:"repeated"`
	Moves    []moveJSON   `json:"moves"`
	Request  *requestJSON `json:"request"`
	Joined   bool         `json:"joined"`
	Earlier  *requestJSON `json:"earlier"`
	// Only a skip has the fields of skippedJSON, and only a rewind has To.
	*skippedJSON
	To string `json:"to,omitempty"`
}

type skippedJSON struct {
	Key       *string    `json:"key"`
	KeyBase64 []byte     `json:"key_base64"`
	Timestamp *time.Time `json:"timestamp"`
	Queue     string     `json:"queue"`
}

// newOutcomeJSON takes a nil outcome for a dry run.
func newOutcomeJSON(r request, outcome *control.Outcome) outcomeJSON {
	j, moves := outcomeJSON{Group: r.Group, Action: r.action, DryRun: outcome == nil, Live: r.Live, To: r.to}, r.Moves
	if outcome != nil {
		moves, j.Request, j.Joined = outcome.Moves, new(newRequestJSON(outcome.Request)), outcome.Joined
	}
	if r.Earlier != nil {
		j.Earlier = new(newRequestJSON(*r.Earlier))
	}
	if r.to == "" {
		j.skippedJSON = &skippedJSON{show.AsText(r.Key), r.Key, show.TimeOrNull(r.Timestamp), r.Queue}
	}
	total := groupinfo.EffectOf(moves)
	j.Passed, j.Repeated, j.Moves = total.Passed, total.Repeated, convert(moves, newMoveJSON)
	return j
}
