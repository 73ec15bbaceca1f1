//go:build !postgres

package suite

import (
	"path/filepath"
	"testing"

	_ "modernc.org/sqlite"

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
