// Package inbox makes a message take effect once in an SQL database, however often it is delivered.
//
// Its middleware begins a transaction, notes the message in it, and runs the handler only if the
// message was not noted before. The handler writes through the same transaction, which it gets from
// TxFromCtx. So the writes and the note are stored together or not at all.
//
// The package imports no driver. docs/inbox.md says what is covered, and gives the tables' format.
package inbox

import (
	"context"
	"database/sql"
	"errors"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/internal/deliver"
)

// Inbox notes which messages have taken effect in one database. It is safe for concurrent use, and any
// number of handlers, groups and processes may share its tables. It starts no goroutine, and needs no Close.
type Inbox struct {
	db     *sql.DB
	config Config
	sql    statements

	writer     *semaphore.Weighted // is held by whoever writes to SQLite, which has one writer at a time; nil for PostgreSQL
	registered sync.Map            // has a key for each reader that is known to be in the handlers table
}

// New returns an Inbox on db, which stays the caller's to close. It does not connect.
func New(db *sql.DB, config Config) (*Inbox, error) {
	if db == nil {
		return nil, errors.New("the database is nil")
	}
	config.setDefaults()
	if err := config.validate(); err != nil {
		return nil, err
	}
	i := &Inbox{db: db, config: config, sql: newStatements(config.Dialect, config.Table)}
	if config.Dialect == SQLite {
		i.writer = semaphore.NewWeighted(1)
	}
	return i, nil
}

// TxFromCtx returns the transaction in which an Inbox runs a handler. ctx is that of the handler's message
// or batch, or derives from it. The Inbox commits the transaction or rolls it back; the handler does neither.
func TxFromCtx(ctx context.Context) (*sql.Tx, bool) {
	if t := transactionIn(ctx); t != nil {
		return t.tx, true
	}
	return nil, false
}

func transactionIn(ctx context.Context) *transaction {
	t, _ := ctx.Value(deliver.InboxKey{}).(*transaction)
	return t
}

// takeTurn waits until the caller may write. Without it, all but one of a process's handlers would get SQLITE_BUSY.
func (i *Inbox) takeTurn(ctx context.Context) error {
	if i.writer == nil {
		return nil
	}
	return i.writer.Acquire(ctx, 1)
}

func (i *Inbox) endTurn() {
	if i.writer != nil {
		i.writer.Release(1)
	}
}

// inTransaction runs work in a transaction of the Inbox's own, and commits that unless work fails.
func (i *Inbox) inTransaction(ctx context.Context, work func(*sql.Tx) error) error {
	if err := i.takeTurn(ctx); err != nil {
		return err
	}
	defer i.endTurn()
	tx, err := i.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // It does nothing after Commit.
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// eachRow runs a query, and calls scan for each of its rows.
func eachRow(ctx context.Context, tx *sql.Tx, scan func(*sql.Rows) error, query string, args ...any) error {
	rows, err := tx.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }() // Err has reported any failure.
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
