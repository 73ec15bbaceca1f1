package tests

import (
	"bufio"
	"context"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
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
	examples := squeeze(readAll(t, "../example*_test.go", "inbox/suite/example_test.go"))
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
	tests := readAll(t, "*_test.go", "../*_test.go", "../internal/*/*_test.go", "../dlq/internal/*/*_test.go", "../control/internal/*/*_test.go", "inbox/suite/*_test.go")
	names := regexp.MustCompile("`(Test\\w+)`").FindAllStringSubmatch(readAll(t, "../docs/*.md"), -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.True(t, strings.Contains(tests, "func "+name[1]+"("), name[1])
	}
}

// example is a program under examples/ that is running.
type example struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdout *bufio.Scanner
}

func (tp *topic) runExample(t *testing.T, name string, more ...string) example {
	t.Helper()
	program := filepath.Join(t.TempDir(), name+".exe")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, "../examples/"+name).CombinedOutput()
	require.NoError(t, err, "%s", out)

	return startExample(t, program, append([]string{strings.Join(tp.brokers, ","), tp.name}, more...))
}

func startExample(t *testing.T, program string, args []string) example {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	return example{t, cmd, bufio.NewScanner(stdout)}
}

func (e example) kill() {
	e.t.Helper()
	require.NoError(e.t, e.cmd.Process.Kill())
	require.Error(e.t, e.cmd.Wait())
}

// again starts a program that has ended.
func (e example) again() example {
	e.t.Helper()
	return startExample(e.t, e.cmd.Path, e.cmd.Args[1:])
}

// lines returns the next n, or fewer if the program ends.
func (e example) lines(n int) (lines []string) {
	for len(lines) < n && e.stdout.Scan() {
		lines = append(lines, e.stdout.Text())
	}
	return lines
}

// stop returns what it printed until it ended.
func (e example) stop() []string {
	e.t.Helper()
	require.NoError(e.t, e.cmd.Process.Signal(syscall.SIGTERM))
	rest := e.lines(math.MaxInt)
	require.NoError(e.t, e.cmd.Wait())
	return rest
}

func TestRouterExampleRuns(t *testing.T) {
	t.Parallel()
	program := newCluster(t).missingTopic().runExample(t, "router")
	require.ElementsMatch(t, []string{"charging order 1", "charging order 2", "charging order 3"}, program.lines(3))
	program.stop()
}

func TestOrdersExampleRuns(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	tp.queue() // has its topics deleted
	program := tp.runExample(t, "orders")
	lines := append(program.lines(5), program.stop()...)
	require.Subset(t, lines, []string{"charged order 1", "charged order 3"})
	require.Equal(t, []string{"cannot charge order 2", "charged order 2", "refunded order 2"},
		slices.DeleteFunc(lines, func(line string) bool { return !strings.HasSuffix(line, "2") }))
}
