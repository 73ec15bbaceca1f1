package deliver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/txn"
)

// This file is what a delivery holds for a transaction until its message is answered. kept.go has what follows.

var (
	// ErrAnswered is from staging for a delivery that is over.
	ErrAnswered = errors.New("the message that it belongs to is already acked, nacked or given up")

	errNackedItself = errors.New("the handler has nacked the message")
	errNoMessage    = errors.New("its context is of an idle call, or of a batch whose handler is not running, so it belongs to no message")
)

// staged is guarded by its Context's mutex.
type staged struct {
	outputs []*txn.Record
	bytes   int
	ties    []*txn.Tie
	letter  txn.Work // is that of a parking, which takes the place of the outputs
	calls   int      // counts the running calls of a batch handler, if the Context is a batch's
}

// sealed is the staged of every delivery that takes nothing more.
var sealed = &staged{}

// Transactions returns those of the delivery's subscription, or nil. c may be nil.
func (c *Context) Transactions() *txn.Client {
	if c == nil || c.Origin == nil || c.Origin.subscription == nil {
		return nil
	}
	return c.Origin.subscription.config.Transactions
}

// Input names the delivery's message. It is zero for a whole batch.
func (c *Context) Input() txn.Input {
	if c.Record == nil {
		return txn.Input{}
	}
	return txn.Input{Topic: c.Record.Topic, Partition: c.Record.Partition, Offset: c.Record.Offset, Replay: c.Replay != nil}
}

// Adopt returns ctx with c as the delivery that ContextOf finds.
func (c *Context) Adopt(ctx context.Context) context.Context {
	return context.WithValue(ctx, contextKey{}, c)
}

// answered reports whether the model may have taken what is staged. The caller holds the mutex.
func (c *Context) answered() bool {
	return c.staged == sealed || c.over() || c.AckIsFinal()
}

func (c *Context) ensureStaged() *staged {
	if c.staged == nil {
		c.staged = &staged{}
	}
	return c.staged
}

// Stage adds outputs to the delivery: all of them or, with an error, none.
func (c *Context) Stage(outputs []*txn.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.answered():
		return ErrAnswered
	case c.Record == nil && c.ensureStaged().calls == 0:
		return errNoMessage
	}
	bytes, err := c.bytesWith(outputs)
	if err == nil {
		s := c.ensureStaged()
		s.outputs, s.bytes = append(s.outputs, outputs...), bytes
	}
	return err
}

// CheckRoom fails if Stage would find the outputs too large.
func (c *Context) CheckRoom(outputs []*txn.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := c.bytesWith(outputs)
	return err
}

func (c *Context) bytesWith(outputs []*txn.Record) (int, error) {
	bytes, most := txn.Bytes(outputs), c.Transactions().MaxBytes
	if c.staged != nil {
		bytes += c.staged.bytes
	}
	if bytes > most {
		return 0, fmt.Errorf("the outputs of one message or batch take %d bytes, and TransactionConfig.MaxStagedBytes is %d", bytes, most)
	}
	return bytes, nil
}

// StageLetter makes a dead letter all that the delivery adds to its transaction. If it returns nil, the letter's OnEnd will be called.
func (c *Context) StageLetter(letter txn.Work) error {
	var earlier txn.Work
	defer earlier.End(false)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answered() {
		return ErrAnswered
	}
	earlier, c.ensureStaged().letter = c.ensureStaged().letter, letter
	return nil
}

// HasOutputs reports whether outputs are staged. c may be nil.
func (c *Context) HasOutputs() bool {
	if c.Transactions() == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.staged != nil && len(c.staged.outputs) > 0
}

// DropOutputs drops those of a run that has failed, and returns them. c may be nil.
func (c *Context) DropOutputs() (dropped []*txn.Record) {
	if c.Transactions() == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.staged; s != nil && !c.answered() {
		dropped, s.outputs, s.bytes, s.ties = s.outputs, nil, 0, nil
	}
	return dropped
}

// Run is one run of h, whose outputs are dropped if it fails or panics. c is the Context of msg, and may be nil.
//
// On a channel an ack takes effect at once, and would commit the outputs of a run that may yet fail. So h gets a copy of msg, whose ack has no effect.
func (c *Context) Run(h message.HandlerFunc, msg *message.Message) (returned []*message.Message, err error) {
	if c.Transactions() == nil || c.Record == nil || c.isInherited(msg) {
		return h(msg)
	}
	lent, succeeded := msg, false
	if !c.followsClaim() {
		lent = message.NewMessageWithContext(msg.Context(), msg.UUID, msg.Payload)
		lent.Metadata = msg.Metadata
	}
	defer func() {
		if !succeeded {
			c.DropOutputs()
		}
	}()
	returned, err = h(lent)
	if IsNacked(lent) {
		msg.Nack()
		err = cmp.Or(err, errNackedItself)
	}
	succeeded = err == nil
	return returned, err
}

// isInherited reports whether msg is another handler's, which has got c's context by way of an in-memory Pub/Sub.
func (c *Context) isInherited(msg *message.Message) bool {
	if msg == c.Message {
		return false
	}
	topic := message.SubscribeTopicFromCtx(msg.Context())
	return topic != "" && topic != c.Origin.subscription.config.Name
}

// AckIsFinal reports whether the message has an ack that commits it at once. Under Consume, no ack does before the handler has returned.
func (c *Context) AckIsFinal() bool { return c.ackCounts() && !c.followsClaim() }

// OpenCall lets outputs be staged with c, the context of a batch, until end is called.
func (c *Context) OpenCall() (end func()) {
	count := func(n int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.staged != sealed {
			c.ensureStaged().calls += n
		}
	}
	count(1)
	return func() { count(-1) }
}

// Share hands the outputs of c, the context of a batch handler's call that has succeeded, to that call's messages.
// The outputs follow those of the last message, and all the messages must then be finished in one transaction.
func (c *Context) Share(items []*Context) error {
	outputs, tie, inputs := c.DropOutputs(), &txn.Tie{Messages: len(items)}, make([]txn.Input, len(items))
	for i, item := range items {
		inputs[i] = item.Input()
	}
	if err := c.Transactions().Share(outputs, inputs); err != nil {
		return err
	}
	for i, item := range items {
		item.mu.Lock()
		if !item.answered() {
			s := item.ensureStaged()
			s.ties = append(s.ties, tie)
			if i == len(items)-1 {
				s.outputs = slices.Concat(s.outputs, outputs)
			}
		}
		item.mu.Unlock()
	}
	return nil
}

// seal returns the delivery's work, the first time that it is called. Nothing can be staged afterwards.
func (c *Context) seal() txn.Work {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.staged
	c.staged = sealed
	switch {
	case s == nil:
		return txn.Work{}
	case !s.letter.IsZero():
		return s.letter
	}
	return txn.Work{Records: s.outputs, Ties: s.ties}
}
