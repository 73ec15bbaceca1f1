// Package inbox_test makes the inbox's suite a part of `go test ./...`, which does not enter another module.
package inbox_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	// A cached result must not outlive a change to what the suite tests.
	_ "github.com/millrace/millrace/inbox"
	_ "github.com/millrace/millrace/millracetest"
)

func TestInboxOnSQLite(t *testing.T) {
	files, err := filepath.Glob("suite/*.*")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		_, err := os.Stat(file) // A cached result is dropped when a file changes that the test has looked at.
		require.NoError(t, err)
	}
	t.Logf("brokers: %q", os.Getenv("MILLRACE_TEST_BROKERS")) // The same holds for a variable.

	out, err := exec.CommandContext(t.Context(), "go", "-C", "suite", "test", "-timeout", "5m", ".").CombinedOutput()
	require.NoError(t, err, "%s", out)
}
