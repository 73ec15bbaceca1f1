package inbox

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/deliver"
)

var (
	errNested   = errors.New("the message is in an inbox's transaction already, which this one would wait for; add the middleware once")
	errReturned = errors.New("the handler has returned messages, which would be lost if a repeat of it were skipped; write them to an outbox table in the transaction")
	errLost     = errors.New("SQLite has rolled back the batch's transaction and the handler has gone on, so this message may have taken effect with no note; " +
		"look before you replay it, and have the handler return a plain error at its first SQL error")
	errInside = errors.New("the dead-letter middleware is inside the inbox's, where its retries share one transaction; add the queue's middleware first")
)

// item is a message that is on its way into a transaction.
type item struct {
	msg      *message.Message
	delivery *deliver.Context // nil for another subscriber's message
	note     note
	gaveUp   bool // what givenUp reported before the handler ran
}

// prepare fails if the message cannot be named.
func (i *Inbox) prepare(msg *message.Message) (it item, err error) {
	it = item{msg: msg, delivery: deliveryOf(msg)}
	it.gaveUp = it.givenUp()
	if it.note, err = i.noteOf(msg, it.delivery); err != nil {
		return it, i.named(err)
	}
	return it, nil
}

// givenUp reports whether the dead-letter middleware has parked the message, or has failed its replay.
func (it item) givenUp() bool {
	d := it.delivery
	return d != nil && (d.Parked.Load() || d.Replay != nil && d.Replay.Failure() != nil)
}

// transaction is one run of a handler, with the notes of its messages.
type transaction struct {
	scope
	inbox *Inbox
	tx    *sql.Tx
	ended atomic.Bool

	blocks map[string]block // those that admit has read, by name
}

// begin opens a transaction, notes the items in it, and returns a verdict for each. The transaction's end must follow.
// It is rolled back as soon as ctx ends, so that a member that has lost its partition holds no lock.
//
// An error is no message's fault, and so is marked as transient.
func (i *Inbox) begin(ctx context.Context, items []item) (*transaction, []verdict, error) {
	t, err := i.open(ctx, items)
	if err != nil {
		return nil, nil, dlq.Transient(i.named(err))
	}
	notes := make([]note, len(items))
	for k, it := range items {
		notes[k] = it.note
	}
	verdicts, err := t.admit(ctx, notes)
	if err != nil {
		t.end()
		return nil, nil, dlq.Transient(i.named(fmt.Errorf("cannot note the message: %w", err)))
	}
	return t, verdicts, nil
}

func (i *Inbox) open(ctx context.Context, items []item) (t *transaction, err error) {
	if outer := transactionIn(ctx); outer != nil && outer.inbox.db == i.db && !outer.ended.Load() {
		return nil, errNested
	}
	t = &transaction{inbox: i}
	for k, it := range items { // Each is looked at, since a batch may mix topics.
		s, err := i.scopeOf(ctx, it.delivery)
		if err != nil {
			return nil, err
		}
		if k > 0 && s != t.scope {
			return nil, errors.New("the batch mixes the messages of several groups or handlers")
		}
		t.scope = s
	}
	if err := i.takeTurn(ctx); err != nil {
		return nil, err
	}
	if t.tx, err = i.db.BeginTx(ctx, nil); err != nil {
		i.endTurn()
		return nil, fmt.Errorf("cannot begin a transaction: %w", err)
	}
	return t, nil
}

// within returns ctx with the transaction in it.
func (t *transaction) within(ctx context.Context) context.Context {
	return context.WithValue(ctx, deliver.InboxKey{}, t)
}

// lend returns a copy of msg for the handler. An ack of the copy does not reach the subscriber ahead of the commit, and
// a change to its payload reaches neither the record that the note is made of, nor the next run.
func (t *transaction) lend(msg *message.Message) *message.Message {
	lent := message.NewMessageWithContext(t.within(msg.Context()), msg.UUID, bytes.Clone(msg.Payload))
	maps.Copy(lent.Metadata, msg.Metadata)
	return lent
}

// commit stores the notes and the handler's writes. After an error it may have done so or not, and the next run finds out.
// Such an error is not marked as transient, since a message can cause it, by way of a deferred constraint.
func (t *transaction) commit(ctx context.Context, ran ...item) error {
	if slices.ContainsFunc(ran, func(it item) bool { return it.givenUp() && !it.gaveUp }) {
		return t.inbox.named(errInside) // The note would make the inbox skip the dead letter's replay.
	}
	err := t.tx.Commit()
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sql.ErrTxDone) && ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.Is(err, sql.ErrTxDone):
		err = fmt.Errorf("the handler has ended the transaction, which it must leave to the inbox: %w", err)
	}
	return t.inbox.named(fmt.Errorf("cannot commit: %w", err))
}

// aborted reports whether the transaction refuses all statements, as PostgreSQL's does once one has failed.
func (t *transaction) aborted(ctx context.Context) bool {
	_, err := t.tx.ExecContext(ctx, "SELECT 1")
	return err != nil
}

// lost reports whether SQLite has ended the transaction by itself, as it does for an interrupted statement or a full
// disk. database/sql does not know of that, so each later statement has committed on its own.
func (t *transaction) lost(ctx context.Context) bool {
	if t.inbox.config.Dialect != SQLite {
		return false
	}
	_, err := t.tx.ExecContext(context.WithoutCancel(ctx), "BEGIN") // This fails within a transaction. Otherwise end rolls it back.
	return err == nil
}

// end rolls back whatever is not committed.
func (t *transaction) end() {
	_ = t.tx.Rollback() // If it fails, the connection is lost, and the database rolls back by itself.
	t.ended.Store(true)
	t.inbox.endTurn()
}

// named says which inbox an error is from.
func (i *Inbox) named(err error) error { return fmt.Errorf("inbox %s: %w", i.config.Table, err) }
