package envelope

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/retry"
)

// Named is millrace.BatchError, which this package cannot import.
type Named interface {
	~map[int]error
	error
}

// Results is what one call of a batch handler made of each message.
type Results struct {
	// All, unless it is nil, is the error of every message, none of which was singled out.
	All  error
	each map[int]error
}

// Of returns nil if the i-th message succeeded.
func (r Results) Of(i int) error {
	if r.All != nil {
		return r.All
	}
	return r.each[i]
}

// Call runs a batch handler on a copy of msgs. The error is the handler's, or nil if nothing failed.
func Call[B Named](ctx context.Context, msgs []*message.Message, handle func(context.Context, []*message.Message) error) (Results, error) {
	lent := slices.Clone(msgs)
	err := func() (err error) {
		defer Recover(&err)
		return handle(ctx, lent)
	}()
	named, ok := only[B](err)
	if err != nil && !ok {
		return Results{All: err}, err
	}

	each := B{}
	for i, failure := range named {
		switch {
		case i < 0 || i >= len(msgs):
			err = fmt.Errorf("a BatchError names index %d in a batch of %d, so all count as failed: %s", i, len(msgs), err.Error())
			return Results{All: err}, err
		case failure == nil:
		case lent[i] == msgs[i]:
			each[i] = failure
		default: // the handler has moved them, and may mean the index before that or after
			each[i] = failure
			if moved := slices.Index(msgs, lent[i]); moved >= 0 && named[moved] == nil {
				each[moved] = failure
			}
		}
	}
	if len(each) == 0 {
		err = nil
	}
	for i, msg := range msgs {
		if each[i] == nil && retry.Stopped(msg.Nacked()) {
			if each[i] = errNacked; err == nil {
				err = each
			}
		}
	}
	return Results{each: each}, err
}

// only finds a B that err wraps, unless err also has another cause, as in errors.Join(failed, tx.Commit()).
func only[B Named](err error) (B, bool) {
	for err != nil {
		switch wrapper := err.(type) { //nolint:errorlint // this is the unwrapping
		case B:
			return wrapper, true
		case interface{ Unwrap() []error }:
			if err = nil; len(wrapper.Unwrap()) == 1 {
				err = wrapper.Unwrap()[0]
			}
		default:
			err = errors.Unwrap(err)
		}
	}
	return nil, false
}

// Recover must be deferred. It turns a handler's panic into an error that has the stack.
func Recover(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("panic: %v\n\n%s", r, debug.Stack())
	}
}
