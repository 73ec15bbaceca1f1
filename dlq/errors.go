package dlq

import "errors"

// ErrIgnore is for ProcessOptions.Edit to return: it resolves the entry without running it.
var ErrIgnore = errors.New("ignore this entry")

// Permanent marks an error that no retry will mend: the message is parked at once. Nil stays nil.
func Permanent(err error) error { return mark(err, permanent) }

// Transient marks an error that will pass, such as an outage: the message is never
// parked, but nacked at once, so that the subscriber delivers it again. Nil stays nil.
func Transient(err error) error { return mark(err, transient) }

type verdict int

const (
	undecided verdict = iota
	permanent
	transient
)

type markedError struct {
	error
	verdict verdict
}

func (e *markedError) Unwrap() error { return e.error }

func mark(err error, v verdict) error {
	if err == nil {
		return nil
	}
	return &markedError{err, v}
}

// verdictOn goes by the outermost mark.
func verdictOn(err error) verdict {
	if marked, ok := errors.AsType[*markedError](err); ok {
		return marked.verdict
	}
	return undecided
}
