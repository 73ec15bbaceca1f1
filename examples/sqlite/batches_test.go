package sqlite_test

import (
	"database/sql"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/stretchr/testify/require"
)

func TestBatchesParkTheBadRowAndStoreTheOthers(t *testing.T) {
	brokers, dir, topic := testBrokers(t), t.TempDir(), "sqlite-"+watermill.NewShortUUID()
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", dir, "./batches").CombinedOutput()
	require.NoError(t, err, "%s", out)
	file := filepath.Join(dir, "payments.db")
	for _, stored := range []string{"999", "0"} {
		out, err := exec.CommandContext(t.Context(), filepath.Join(dir, "batches"), brokers, topic, file).Output()
		require.NoError(t, err)
		require.Regexp(t, `^stored `+stored+` payments\nparked 0-0, "-5": .*CHECK constraint failed.*\n$`, string(out))
	}

	db, err := sql.Open("sqlite", file)
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	var sum int
	require.NoError(t, db.QueryRowContext(t.Context(), `SELECT sum(amount) FROM payments`).Scan(&sum))
	require.Equal(t, 1000*1001/2-638, sum)
}
