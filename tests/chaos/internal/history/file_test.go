package history_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

func TestOnlyALastLineMayBeTorn(t *testing.T) {
	dir := t.TempDir()
	written := history.History{
		Scenario:   workload.Scenarios(1)[0][2],
		Deliveries: []history.Delivery{{ID: 7, Process: 1, Begin: history.Now(), Outcome: history.Done}},
	}
	w, err := history.Create(dir, "driver")
	require.NoError(t, err)
	require.NoError(t, w.Add(written))
	require.NoError(t, w.Close())

	const torn = `{"Deliveries":[{"Parti`
	killed := filepath.Join(dir, "member-2.jsonl")
	require.NoError(t, os.WriteFile(killed, []byte(torn), 0o644))
	loaded, err := history.Load(dir)
	require.NoError(t, err)
	assert.Equal(t, written, *loaded)

	require.NoError(t, os.WriteFile(killed, []byte(torn+"\n{}\n"), 0o644))
	_, err = history.Load(dir)
	assert.ErrorContains(t, err, "member-2.jsonl:1")
}
