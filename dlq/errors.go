package dlq

import (
	"errors"

	"github.com/millrace/millrace"
)

// ErrIgnore is for ProcessOptions.Edit to return: it resolves the entry without running it.
var ErrIgnore = errors.New("ignore this entry")

// ErrUnknownID is in the error for an ID that the queue's topic does not hold.
var ErrUnknownID = errors.New("unknown ID")

// Permanent marks an error that no retry will mend: the message is parked at once. Nil stays nil.
func Permanent(err error) error { return mark(err, permanent) }

// Transient marks an error that will pass, such as an outage: the message is never
// parked, but nacked at once, so that the subscriber delivers it again. Set
// millrace.SubscriberConfig.Breaker too, or it does so at full speed. A replay
// that fails so stays in the queue, unless the breaker is open. Nil stays nil.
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
	if err == nil || v == undecided {
		return err
	}
	return &markedError{err, v}
}

// verdictAround is the mark on an error as a whole, and not on a failure within its BatchError.
func verdictAround(err error) verdict {
	marked, ok := errors.AsType[*markedError](err)
	if !ok {
		return undecided
	}
	_, named := errors.AsType[millrace.BatchError](err)
	if _, around := errors.AsType[millrace.BatchError](marked); named && !around {
		return undecided
	}
	return marked.verdict
}

// verdictOn returns the verdict of an error's outermost mark.
func verdictOn(err error) verdict {
	if marked, ok := errors.AsType[*markedError](err); ok {
		return marked.verdict
	}
	return undecided
}
