//go:build !postgres

package suite

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/inbox"
)

const (
	dialect    = inbox.SQLite
	driverName = "sqlite"
	serial     = "INTEGER"
)

// newDatabase returns the address of an empty database. It sets no busy timeout, which an inbox must not need within one process.
func newDatabase(t testing.TB) string {
	return filepath.Join(t.TempDir(), "test.db") + "?_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)"
}

func TestBatchThatGoesOnAfterSQLiteHasRolledBackIsNotRunAgain(t *testing.T) {
	s := newShop(t, 1)
	s.exec(`CREATE TRIGGER veto BEFORE INSERT ON ledger WHEN NEW.entry = 'b1' BEGIN SELECT RAISE(ROLLBACK, 'vetoed'); END`)
	s.publish("a1 b1 c1")
	s.consumeBatches(millrace.SubscriberConfig{ConsumerModel: millrace.Batch}, s.queue(dlq.Config{}).BatchMiddleware(s.box.BatchMiddleware(each(book))))
	require.Equal(t, "c1", s.ledger())
	s.requireParked("a1 b1 c1", "may have taken effect with no note")
}
