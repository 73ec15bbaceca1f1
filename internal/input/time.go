package input

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Time reads a time, or an age such as 90m. A time with no zone is in UTC, and an empty text is the zero time.
// An error begins with name, which is that of the flag or the field.
func Time(name, text string) (time.Time, error) {
	if text = strings.TrimSpace(text); text == "" {
		return time.Time{}, nil
	}
	age := strings.TrimSpace(strings.TrimSuffix(strings.TrimPrefix(text, "-"), "ago"))
	if days, err := strconv.ParseUint(strings.TrimSuffix(age, "d"), 10, 16); err == nil && strings.HasSuffix(age, "d") {
		return time.Now().AddDate(0, 0, -int(days)), nil
	}
	if ago, err := time.ParseDuration(age); err == nil {
		return time.Now().Add(-ago), nil
	}
	if ago, err := Span(age); err == nil {
		return time.Now().Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.Parse(layout, strings.Replace(strings.TrimSuffix(strings.ToUpper(text), " UTC"), " ", "T", 1)); err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("%s %q is not a time: give an age such as 90m or 2d, or 2026-03-01, or 2026-03-01T12:00:00Z", name, text)
}

// unitWords shortens units that are written out, as the console's pages write them.
var unitWords = strings.NewReplacer("days", "d", "day", "d", "hours", "h", "hour", "h", "minutes", "m", "minute", "m", "min", "m", "seconds", "s", "second", "s")

// Span reads a length of time above zero, which may begin with days, such as 90s or 2d12h.
func Span(text string) (time.Duration, error) {
	days, rest, hasDays := strings.Cut(unitWords.Replace(strings.ToLower(strings.ReplaceAll(text, " ", ""))), "d")
	if !hasDays {
		days, rest = "0", days
	} else if rest == "" {
		rest = "0"
	}
	asHours, daysErr := time.ParseDuration(days + "h")
	length, restErr := time.ParseDuration(rest)
	const most = 100 * 365 * 24 * time.Hour // Two of these still fit a Duration.
	if daysErr != nil || restErr != nil || strings.Contains(text, "-") || strings.ContainsAny(days, "hms") || asHours > most/24 || length > most || asHours+length == 0 {
		return 0, errors.New("give a length of time above zero, such as 90s, 30m, 12h or 2d")
	}
	return 24*asHours + length, nil
}
