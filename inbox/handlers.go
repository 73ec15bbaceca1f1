package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/deliver"
)

// scope says whose a note is.
type scope struct{ group, handler string }

// reader is a row of the handlers table: a handler that has got a message of a topic.
type reader struct {
	scope
	topic string
}

// scopeOf returns the scope of a message's note. ctx is that of the handler's call. delivery is nil for another subscriber's message.
func (i *Inbox) scopeOf(ctx context.Context, delivery *deliver.Context) (scope, error) {
	r := reader{scope: scope{handler: cmp.Or(i.config.Handler, message.HandlerNameFromCtx(ctx))}}
	if delivery != nil {
		r.group, r.topic = delivery.Origin.Group, delivery.Record.Topic
	}
	if i.config.Handler == "" && delivery != nil && runsInProcess(delivery) { // A name in ctx is that of whoever has called Process.
		return i.findScope(ctx, r)
	}
	return r.scope, i.register(ctx, r)
}

// runsInProcess reports whether the delivery is a dead letter that Queue.Process gives to a Handler, far from its Router.
func runsInProcess(delivery *deliver.Context) bool {
	return delivery.Replay != nil && delivery.Replay.Entry == ""
}

// register stores a reader before its first message runs. That has a transaction of its own,
// since the message may fail, and findScope must then find the reader.
func (i *Inbox) register(ctx context.Context, r reader) error {
	if _, known := i.registered.Load(r); known {
		return nil
	}
	err := i.inTransaction(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, i.sql.register, r.group, r.topic, r.handler, format); err != nil {
			return fmt.Errorf("cannot write to its tables, which CreateTable makes: %w", err)
		}
		return i.checkFormat(ctx, tx)
	})
	if err == nil {
		i.registered.Store(r, struct{}{})
	}
	return err
}

// findScope returns the scope of the one handler that has read r's topic in r's group.
func (i *Inbox) findScope(ctx context.Context, r reader) (scope, error) {
	var names []string
	err := i.inTransaction(ctx, func(tx *sql.Tx) error {
		if err := i.checkFormat(ctx, tx); err != nil {
			return err
		}
		return eachRow(ctx, tx, func(rows *sql.Rows) error {
			names = append(names, "")
			return rows.Scan(&names[len(names)-1])
		}, i.sql.handlersOf, r.group, r.topic)
	})
	switch {
	case err != nil:
		return scope{}, err
	case len(names) != 1:
		return scope{}, fmt.Errorf("cannot tell whose dead letter this is, since group %q has read topic %q with the handlers %q; set Config.Handler",
			r.group, r.topic, names)
	}
	return scope{r.group, names[0]}, nil
}
