package batch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/deliver"
)

// IndexedError names the messages that failed by their index. It stands for millrace.BatchError, which this package cannot import.
type IndexedError interface {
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
// In a batch by key, the messages behind a failed one of their key get ErrBehind, whatever the handler has said of them.
func Call[E IndexedError](ctx context.Context, msgs []*message.Message, handle func(context.Context, []*message.Message) error) (Results, error) {
	if delivery := deliver.ContextOf(ctx); delivery.Transactions() != nil {
		return callTransactional[E](ctx, delivery, msgs, handle)
	}
	return call[E](ctx, msgs, handle)
}

func call[E IndexedError](ctx context.Context, msgs []*message.Message, handle func(context.Context, []*message.Message) error) (Results, error) {
	lent, keyed := slices.Clone(msgs), inKeyOrder(ctx, msgs)
	err := func() (err error) {
		defer Recover(&err)
		return handle(ctx, lent)
	}()
	named, ok := only[E](err)
	if err != nil && !ok {
		return Results{All: err}, err
	}

	each := E{}
	for i, failure := range named {
		switch {
		case i < 0 || i >= len(msgs):
			err = fmt.Errorf("a BatchError names index %d in a batch of %d, so all count as failed: %s", i, len(msgs), err.Error())
			return Results{All: err}, err
		case failure == nil:
		case lent[i] == msgs[i]:
			each[i] = failure
		default: // the handler has reordered its messages, and the index may be from before that or after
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
		if each[i] == nil && deliver.IsNacked(msg) {
			each[i] = errNacked
		}
	}
	if err == nil && len(each) > 0 {
		err = maps.Clone(each)
	}
	if len(each) > 0 {
		for i := range keyed.behind(func(i int) bool { return each[i] != nil }) {
			each[i] = ErrBehind
		}
	}
	return Results{each: each}, err
}

// only finds an E that err wraps, unless err also has another cause, as in errors.Join(failed, tx.Commit()).
func only[E IndexedError](err error) (E, bool) {
	for err != nil {
		switch wrapper := err.(type) { //nolint:errorlint // this is the unwrapping
		case E:
			return wrapper, true
		case interface{ Unwrap() []error }:
			err = nil
			if len(wrapper.Unwrap()) == 1 {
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
