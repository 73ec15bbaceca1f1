package suite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/inbox"
)

var errLost = errors.New("the connection is lost")

// faults makes connections to the real database, of which some calls fail.
type faults struct {
	driver  driver.Driver
	address string

	failedBegins atomic.Int32                          // how many of the next transactions cannot begin
	nextCommit   atomic.Pointer[func(driver.Tx) error] // what the next commit does before it reports errLost
}

func (f *faults) Driver() driver.Driver { return f.driver }

func (f *faults) Connect(context.Context) (driver.Conn, error) {
	conn, err := f.driver.Open(f.address)
	return faultyConn{conn, f}, err
}

type faultyConn struct {
	driver.Conn
	*faults
}

func (c faultyConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	if c.failedBegins.Add(-1) >= 0 {
		return nil, errLost
	}
	tx, err := c.Conn.(driver.ConnBeginTx).BeginTx(ctx, options)
	return faultyTx{tx, c.faults}, err
}

type faultyTx struct {
	driver.Tx
	*faults
}

func (tx faultyTx) Commit() error {
	if instead := tx.nextCommit.Swap(nil); instead != nil {
		return errors.Join((*instead)(tx.Tx), errLost)
	}
	return tx.Tx.Commit()
}

// withFaults puts the shop's inbox on faulty connections.
func (s *shop) withFaults() *faults {
	f := &faults{driver: s.db.Driver(), address: s.address}
	db := sql.OpenDB(f)
	s.t.Cleanup(func() { require.NoError(s.t, db.Close()) })
	var err error
	s.box, err = inbox.New(db, inbox.Config{Dialect: dialect})
	require.NoError(s.t, err)
	return f
}

func TestCommitWithAnUnknownOutcomeNeitherLosesNorDoubles(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		outcome func(driver.Tx) error
		runs    int
	}{"it was stored": {driver.Tx.Commit, 1}, "it was not": {driver.Tx.Rollback, 2}} {
		for way, run := range map[string]func(*shop, message.NoPublishHandlerFunc){
			"redelivered": func(s *shop, h message.NoPublishHandlerFunc) { s.consume(plain, h, s.box.Middleware) },
			"in a batch": func(s *shop, h message.NoPublishHandlerFunc) {
				s.consumeBatches(inBatches, s.box.BatchMiddleware(each(h)))
			},
			"parked": func(s *shop, h message.NoPublishHandlerFunc) {
				queue := s.queue(dlq.Config{MaxAttempts: 1})
				s.consume(millrace.SubscriberConfig{DeadLetters: queue}, h, queue.Middleware, s.box.Middleware)
				s.requireParked("a1", "cannot commit")
				require.Equal(s.t, 1, s.process(queue, dlq.ProcessOptions{Handler: through(s.box, h)}).Resolved)
			},
		} {
			t.Run(name+", "+way, func(t *testing.T) {
				s := newShop(t, 1)
				f := s.withFaults()
				s.publish("a1")
				var runs tally
				run(s, func(msg *message.Message) error {
					if runs.add(msg) == 1 {
						f.nextCommit.Store(&c.outcome)
					}
					return book(msg)
				})
				require.Equal(t, "a1", s.ledger())
				require.Equal(t, c.runs, runs.counts["a1"])
			})
		}
	}
}

func TestDatabaseThatIsDownParksNothing(t *testing.T) {
	s := newShop(t, 1)
	s.withFaults().failedBegins.Store(10)
	s.publish("a1 a2")
	var seen tally
	s.consume(plain, book, s.queue(dlq.Config{}).Middleware, seen.middleware, s.box.Middleware)
	require.Len(t, seen.causes, 10)
	require.Equal(t, "a1 a2", s.ledger())
}
