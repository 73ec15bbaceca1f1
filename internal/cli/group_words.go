package cli

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/show"
)

// These functions put the values of package control in words. All but recordName return text that is safe on a terminal.

// recordName is the form that skip takes.
func recordName(topic string, partition int32, offset int64) string {
	return fmt.Sprintf("%s/%d@%d", topic, partition, offset)
}

func partitionName(topic string, partition int32) string {
	return fmt.Sprintf("%s/%d", show.Line(topic), partition)
}

// scopeName returns "group billing", or "orders/1,2 of group billing".
func scopeName(scope control.Scope) string {
	name := "group " + show.Line(scope.Group)
	if scope.Topic == "" {
		return name
	}
	partitions := strings.Join(convert(scope.Partitions, func(p int32) string { return strconv.Itoa(int(p)) }), ",")
	return strings.TrimSuffix(show.Line(scope.Topic)+"/"+partitions, "/") + " of " + name
}

// orderScope names what a pause or a limit is for. A negative partition means all.
func orderScope(topic string, partition int32) string {
	switch {
	case topic == "":
		return "the whole group"
	case partition < 0:
		return show.Line(topic)
	}
	return partitionName(topic, partition)
}

var plainWord = regexp.MustCompile(`^[\w./@:,+-]+$`)

// shellWord quotes a name for a command that someone may paste into a shell.
func shellWord(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(show.Line(name), "'", `'\''`) + "'"
}

// roughly returns a length of time in its two largest units, such as 3m20s or 2d4h.
func roughly(d time.Duration) string {
	both := func(large, small time.Duration, largeUnit, smallUnit string) string {
		d := d.Round(small) // A pause of 2d must not read as 1d23h a second later.
		text := fmt.Sprintf("%d%s", d/large, largeUnit)
		if rest := d % large / small; rest > 0 {
			text += fmt.Sprintf("%d%s", rest, smallUnit)
		}
		return text
	}
	switch d = max(0, d).Round(time.Second); {
	case d >= day:
		return both(day, time.Hour, "d", "h")
	case d >= time.Hour:
		return both(time.Hour, time.Minute, "h", "m")
	case d >= time.Minute:
		return both(time.Minute, time.Second, "m", "s")
	}
	return d.String()
}

func ago(t time.Time) string { return roughly(time.Since(t)) + " ago" }

// author returns "by alice 5m ago", and the reason if there is one.
func author(by string, at time.Time, reason string) string {
	text := "by " + show.Cell(by, nameWidth) + " " + ago(at)
	if reason != "" {
		text += ` ("` + show.Line(reason) + `")`
	}
	return text
}

func pauseEnd(until time.Time) string {
	if until.IsZero() {
		return "until it is resumed"
	}
	return fmt.Sprintf("until %s (in %s)", utc(until), roughly(time.Until(until)))
}

// decimal leaves out the noise of binary fractions, as in three times 0.1.
func decimal(n float64) string { return strconv.FormatFloat(n, 'g', 12, 64) }

// measuredRate keeps a decimal place only for a low rate.
func measuredRate(rate float64) string {
	if rate < 10 {
		return decimal(math.Round(rate*10)/10) + "/s"
	}
	return decimal(math.Round(rate)) + "/s"
}

// orUnknown returns "-" for the -1 that stands for an unknown offset or lag.
func orUnknown(n int64) string {
	if n < 0 {
		return "-"
	}
	return strconv.FormatInt(n, 10)
}

// memberNames returns a short name for each member, by ID. Members that share a name get the end of their IDs too.
func memberNames(members []control.Member) map[string]string {
	names, uses := map[string]string{}, map[string]int{}
	for _, m := range members {
		names[m.ID] = show.Cell(cmp.Or(m.Name, m.ClientID+"@"+strings.TrimPrefix(m.Host, "/")), 60)
		uses[names[m.ID]]++
	}
	for id, name := range names {
		if uses[name] > 1 {
			names[id] = name + "#" + show.Line(id[max(0, len(id)-6):])
		}
	}
	return names
}

// some lists the first few names, and counts the rest.
func some(names []string) string {
	const most = 5
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// effect is what some moves pass over and repeat together.
type effect struct {
	passed, repeated int64
	uncounted        int // is the number of partitions whose counts are not known
}

func counted(m control.Move) bool { return m.From >= 0 || m.Passed+m.Repeated > 0 }

// effectOf leaves out the moves that were refused, have expired or are still open.
func effectOf(moves []control.Move) (e effect) {
	for _, m := range moves {
		if m.State != "" && m.State != control.Done {
			continue
		}
		e.passed, e.repeated = e.passed+m.Passed, e.repeated+m.Repeated
		if !counted(m) {
			e.uncounted++
		}
	}
	return e
}

func (e effect) String() string {
	text := fmt.Sprintf("passing over %s and repeating %d", count(e.passed, "record", "records"), e.repeated)
	if e.uncounted > 0 {
		text += fmt.Sprintf(", besides what cannot be counted in %s", count(e.uncounted, "partition", "partitions"))
	}
	return text
}

// requestState is Done only if every move is. An open move goes before a refused one, and that before an expired one.
func requestState(r control.Request) control.State {
	for _, state := range []control.State{control.Open, control.Refused, control.Expired} {
		if movesIn(r, state) > 0 {
			return state
		}
	}
	return control.Done
}

func movesIn(r control.Request, state control.State) (n int) {
	for _, m := range r.Moves {
		if m.State == state {
			n++
		}
	}
	return n
}

// requestSubject returns "skip orders/3@1042", or "rewind 8 partitions to oldest".
func requestSubject(r control.Request) string {
	what := count(len(r.Moves), "partition", "partitions")
	if len(r.Moves) == 1 {
		m := r.Moves[0]
		if r.To == "" {
			return show.Line(r.Action + " " + recordName(m.Topic, m.Partition, m.Offset))
		}
		what = partitionName(m.Topic, m.Partition)
	}
	return show.Line(r.Action) + " " + what + " to " + show.Cell(r.To, 40)
}

// requestResult returns "done", or "6 done, 2 refused" with the first refusal.
func requestResult(r control.Request) string {
	var parts []string
	for _, state := range []control.State{control.Done, control.Open, control.Refused, control.Expired} {
		switch n := movesIn(r, state); {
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
