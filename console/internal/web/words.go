package web

import (
	"fmt"
	"html/template"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/millrace/millrace/internal/show"
)

// functions are those that templates may call.
var functions = template.FuncMap{
	"url": URL, "change": ChangeURL, "number": Number[int], "number64": Number[int64], "count": Count[int], "span": Span, "when": when, "utc": UTC,
	"cell": show.Cell[string], "line": show.Line[string], "text": show.Text[string], "short": show.WithoutPackages,
	"seconds": func(d time.Duration) int { return int(d.Seconds()) },
}

var english = message.NewPrinter(language.English)

// Number groups the digits: 12,345.
func Number[N int | int64](n N) string { return english.Sprintf("%d", n) }

// Count returns "1 entry" or "12,345 entries".
func Count[N int | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return Number(n) + " " + many
}

// Span returns a duration in its largest whole unit, such as "5 min".
func Span(d time.Duration) string {
	switch day := 24 * time.Hour; {
	case d < 2*time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h", d/time.Hour)
	default:
		return fmt.Sprintf("%d days", d/day)
	}
}

// UTC returns a time to the second, or "unknown" for a zero one.
func UTC(t time.Time) string {
	if t.IsZero() {
		return "unknown"
	}
	return t.UTC().Format(time.DateTime) + " UTC"
}

// when returns an element that says how long ago a time was, or in how long it comes, with the time itself as its title.
func when(t time.Time) template.HTML {
	if t.IsZero() {
		return "unknown"
	}
	text := Span(time.Since(t)) + " ago"
	if ahead := time.Until(t); ahead > time.Second {
		text = "in " + Span(ahead)
	}
	return template.HTML(fmt.Sprintf(`<time title="%s">%s</time>`, UTC(t), text)) // It has only digits and the words above.
}
