//go:build postgres

package suite

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/inbox"
)

const (
	dialect    = inbox.Postgres
	driverName = "pgx"
	serial     = "BIGSERIAL"
)

// newDatabase returns the address of an empty schema. Its connections have the schema's name as their application's.
func newDatabase(t testing.TB) string {
	server := os.Getenv("MILLRACE_TEST_POSTGRES")
	require.NotEmpty(t, server, "run this through tests/postgres.sh")
	schema := "s" + strings.ToLower(rand.Text())
	db := open(t, server)
	_, err := db.ExecContext(t.Context(), "CREATE SCHEMA "+schema)
	require.NoError(t, err)
	require.NoError(t, db.Close())
	return server + "&search_path=" + schema + "&application_name=" + schema
}

// waiters returns how many of the shop's connections wait for a lock.
func (s *shop) waiters() int {
	s.t.Helper()
	return s.number(`SELECT count(*) FROM pg_stat_activity WHERE application_name = current_setting('application_name') AND wait_event_type = 'Lock'`)
}

func (s *shop) awaitWaiters(n int) {
	s.t.Helper()
	s.await("connections wait for a lock", func() bool { return s.waiters() >= n })
}

func (s *shop) await(what string, done func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		require.True(s.t, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}

func (c *tally) of(payload string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[payload]
}
