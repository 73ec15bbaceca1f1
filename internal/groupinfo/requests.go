package groupinfo

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/show"
)

// Effect is what some moves pass over and repeat together.
type Effect struct {
	Passed, Repeated int64
	uncounted        int // is the number of partitions whose counts are not known
}

// Counted reports whether a move's counts are known.
func Counted(m control.Move) bool { return m.From >= 0 || m.Passed+m.Repeated > 0 }

// EffectOf leaves out the moves that were refused, have expired or are still open.
func EffectOf(moves []control.Move) (e Effect) {
	for _, m := range moves {
		if m.State != "" && m.State != control.Done {
			continue
		}
		e.Passed, e.Repeated = e.Passed+m.Passed, e.Repeated+m.Repeated
		if !Counted(m) {
			e.uncounted++
		}
	}
	return e
}

func (e Effect) String() string {
	text := fmt.Sprintf("passing over %s and repeating %d", count(e.Passed, "record", "records"), e.Repeated)
	if e.uncounted > 0 {
		text += fmt.Sprintf(", besides what cannot be counted in %s", count(e.uncounted, "partition", "partitions"))
	}
	return text
}

// RequestState is Done only if every move is. An open move goes before a refused one, and that before an expired one.
func RequestState(r control.Request) control.State {
	for _, state := range []control.State{control.Open, control.Refused, control.Expired} {
		if MovesIn(r, state) > 0 {
			return state
		}
	}
	return control.Done
}

// MovesIn counts a request's moves that are in a state.
func MovesIn(r control.Request, state control.State) (n int) {
	for _, m := range r.Moves {
		if m.State == state {
			n++
		}
	}
	return n
}

// RequestSubject returns "skip orders/3@1042", or "rewind 8 partitions to oldest".
func RequestSubject(r control.Request) string {
	what := count(len(r.Moves), "partition", "partitions")
	if len(r.Moves) == 1 {
		m := r.Moves[0]
		if r.To == "" {
			return show.Line(r.Action + " " + RecordName(m.Topic, m.Partition, m.Offset))
		}
		what = PartitionName(m.Topic, m.Partition)
	}
	return show.Line(r.Action) + " " + what + " to " + show.Cell(r.To, 40)
}

// RequestResult returns "done", or "6 done, 2 refused" with the first refusal.
func RequestResult(r control.Request) string {
	var parts []string
	for _, state := range []control.State{control.Done, control.Open, control.Refused, control.Expired} {
		switch n := MovesIn(r, state); {
		case n == len(r.Moves):
			parts = append(parts, string(state))
		case n > 0:
			parts = append(parts, fmt.Sprintf("%d %s", n, state))
		}
	}
	for _, m := range r.Moves {
		if m.Refusal != "" {
			return strings.Join(parts, ", ") + ": " + show.Line(m.Refusal)
		}
	}
	return strings.Join(parts, ", ")
}

// PlaceName returns "oldest", "newest", a time, or "offset 12".
func PlaceName(place control.Place) string {
	if wholeNumber.MatchString(place.String()) {
		return "offset " + place.String()
	}
	return place.String()
}

// LeadingMoves returns at most n moves. Of more, it returns those that are not done, and then the largest.
func LeadingMoves(moves []control.Move, n int) []control.Move {
	if len(moves) <= n {
		return moves
	}
	rank := map[control.State]int{control.Refused: 3, control.Expired: 2, control.Open: 1}
	return slices.SortedStableFunc(slices.Values(moves), func(a, b control.Move) int {
		return cmp.Or(cmp.Compare(rank[b.State], rank[a.State]), cmp.Compare(b.Passed+b.Repeated, a.Passed+a.Repeated))
	})[:n]
}

func count[N int | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
