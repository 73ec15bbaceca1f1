package cli

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/millrace/millrace/internal/show"
)

var (
	invalidField = regexp.MustCompile(`(?m)^(cannot [^:]*: )?invalid \w+`)
	flagOfField  = map[string]string{
		"Topic": "--control-topic", "By": "--by", "Reason": "--reason", "For": "--for", "Rate": "--rate",
		"InFlight": "--in-flight", "Queue": "--queue", "Expiry": "--expires", "Place": "--to", "ToTopic": "--to-topic",
	}
	fieldsInAdvice = strings.NewReplacer(
		"give its topic as the Queue", "give its topic as --queue", "ignored without Park", "ignored without --park", "stopped at MaxFailures", "stopped at --max-failures",
	)
)

// rewordedError is an error with another text.
type rewordedError struct {
	text  string
	cause error
}

func (e rewordedError) Error() string { return e.text }
func (e rewordedError) Unwrap() error { return e.cause }

// inFlags names flags where packages control and dlq name fields. It makes the error one
// safe line, since the error may quote other people's text.
func inFlags(err error) error {
	if err == nil {
		return nil
	}
	text := invalidField.ReplaceAllStringFunc(err.Error(), func(match string) string {
		before, field, _ := strings.Cut(match, "invalid ")
		return before + "invalid " + cmp.Or(flagOfField[field], field)
	})
	return rewordedError{show.Line(strings.ReplaceAll(fieldsInAdvice.Replace(text), "\n", "; ")), err}
}
