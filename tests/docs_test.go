package tests

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readAll(t *testing.T, patterns ...string) string {
	t.Helper()
	var all strings.Builder
	for _, pattern := range patterns {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		require.NotEmpty(t, paths, pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			all.Write(text)
		}
	}
	return all.String()
}

func TestCodeInTheDocsComesFromExamplesThatRun(t *testing.T) {
	t.Parallel()
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	examples := squeeze(readAll(t, "../example*_test.go"))
	blocks := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(readAll(t, "../README.md", "../docs/*.md"), -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		for paragraph := range strings.SplitSeq(strings.ReplaceAll(block[1], "\r", ""), "\n\n") {
			code := strings.TrimPrefix(squeeze(paragraph), "import ")
			assert.True(t, strings.Contains(examples, code), "not in an Example:\n%s", paragraph)
		}
	}
}

func TestTestsThatTheDocsNameExist(t *testing.T) {
	t.Parallel()
	tests := readAll(t, "*_test.go", "../*_test.go", "../internal/*/*_test.go", "../dlq/internal/*/*_test.go")
	names := regexp.MustCompile("`(Test\\w+)`").FindAllStringSubmatch(readAll(t, "../docs/*.md"), -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.True(t, strings.Contains(tests, "func "+name[1]+"("), name[1])
	}
}

func TestRouterExampleRuns(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	program := filepath.Join(t.TempDir(), "router.exe")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, "../examples/router").CombinedOutput()
	require.NoError(t, err, "%s", out)

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, strings.Join(tp.brokers, ","), tp.name)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	var lines []string
	for scanner := bufio.NewScanner(stdout); len(lines) < 3 && scanner.Scan(); {
		lines = append(lines, scanner.Text())
	}
	require.ElementsMatch(t, []string{"charging order 1", "charging order 2", "charging order 3"}, lines)
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.NoError(t, cmd.Wait())
}
