package tests

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
)

var errDown = errors.New("the database is down")

// dbRow is one message of a call, as its handler saw it.
type dbRow struct {
	id
	key  string
	info millrace.MessageInfo
}

// dbCall is one call of a handler: with one message, or with a batch.
type dbCall struct {
	number       int // from 0, in the order in which the calls began
	rows         []dbRow
	beside       int // how many other calls were running when this one began
	began, ended time.Time
	err          error
}

func (c dbCall) holds(match func(id) bool) bool {
	return slices.ContainsFunc(c.rows, func(row dbRow) bool { return match(row.id) })
}

func oneOf(ids ...id) func(id) bool { return func(i id) bool { return slices.Contains(ids, i) } }

// database is what a handler depends on. It notes every call, and stores all of a call's messages or none.
type database struct {
	t      testing.TB
	stored ledger
	down   atomic.Bool

	mu      sync.Mutex
	check   func(context.Context, dbCall) error
	calls   []dbCall
	running int
}

// onCall sets what runs first in each call. If check returns an error, the call fails with that.
func (db *database) onCall(check func(context.Context, dbCall) error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.check = check
}

// reject fails every call that holds a bad message.
func (db *database) reject(bad func(id) bool, err error) {
	db.onCall(func(_ context.Context, c dbCall) error {
		if c.holds(bad) {
			return err
		}
		return nil
	})
}

// slowDown makes each call take that long.
func (db *database) slowDown(latency time.Duration) {
	db.onCall(func(context.Context, dbCall) error {
		time.Sleep(latency)
		return nil
	})
}

func (db *database) insert(ctx context.Context, msgs ...*message.Message) (err error) {
	var c dbCall
	for _, msg := range msgs {
		info, _ := millrace.MessageInfoFromCtx(msg.Context())
		c.rows = append(c.rows, dbRow{idOf(msg), keyOf(msg), info})
	}
	db.mu.Lock()
	c.number, c.beside, c.began = len(db.calls), db.running, time.Now()
	db.calls = append(db.calls, c)
	db.running++
	check := db.check
	db.mu.Unlock()

	if check != nil {
		err = check(ctx, c)
	}
	if err == nil && db.down.Load() {
		err = errDown
	}

	db.mu.Lock()
	defer db.mu.Unlock()
	db.running--
	db.calls[c.number].ended, db.calls[c.number].err = time.Now(), err
	if err == nil {
		for _, msg := range msgs {
			db.stored.record(msg)
		}
	}
	return err
}

// history returns the calls that have begun.
func (db *database) history() []dbCall {
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.Clone(db.calls)
}

func (db *database) callCount() int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return len(db.calls)
}

func (db *database) callsWith(i id) []dbCall {
	return slices.DeleteFunc(db.history(), func(c dbCall) bool { return !c.holds(oneOf(i)) })
}

// rows returns the messages of all calls, whether they failed or not.
func (db *database) rows() (rows []dbRow) {
	for _, c := range db.history() {
		rows = append(rows, c.rows...)
	}
	return rows
}

// awaitCalls waits until n calls, from the one numbered from, have ended, and returns them.
func (db *database) awaitCalls(from, n int) (calls []dbCall) {
	db.t.Helper()
	until(db.t, fmt.Sprintf("%d calls have ended", from+n), func() bool {
		calls = db.history()
		return len(calls) >= from+n && !slices.ContainsFunc(calls[from:from+n], func(c dbCall) bool { return c.ended.IsZero() })
	})
	return calls[from : from+n]
}

func (db *database) awaitMoreCalls(n int) []dbCall {
	db.t.Helper()
	return db.awaitCalls(db.callCount(), n)
}

func (db *database) expectNoCall() {
	db.t.Helper()
	before := db.callCount()
	time.Sleep(quiet)
	if calls := db.history()[before:]; len(calls) > 0 {
		db.t.Fatalf("the handler was called %d times, though it should not be; first with %v", len(calls), calls[0].rows[0].id)
	}
}

// logEnd prints the last calls. Of several successes in a row, it prints the first.
func (db *database) logEnd() {
	calls := slices.CompactFunc(db.history(), func(a, b dbCall) bool { return a.err == nil && b.err == nil })
	text := fmt.Sprintf("%d messages are stored; the last of %d calls:", db.stored.count(), db.callCount())
	for _, c := range calls[max(0, len(calls)-40):] {
		first := c.rows[0]
		text += fmt.Sprintf("\n%s %v and %d more, attempt %d, replay %t: %v",
			c.began.Format("04:05.000"), first.id, len(c.rows)-1, first.info.Attempt, first.info.Replay, c.err)
	}
	db.t.Log(text)
}
