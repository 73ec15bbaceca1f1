package cli

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/show"
)

// These functions put the values of package control in words. They return text that is safe on a terminal.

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

// orUnknown returns "-" for the -1 that stands for an unknown offset or lag.
func orUnknown(n int64) string {
	if n < 0 {
		return "-"
	}
	return strconv.FormatInt(n, 10)
}
