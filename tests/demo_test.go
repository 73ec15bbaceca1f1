package tests

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/cli"
)

func runCommand(ctx context.Context, args ...string) (status int, stdout, stderr string) {
	var out, errOut strings.Builder
	status = cli.Run(ctx, args, &out, &errOut)
	return status, out.String(), errOut.String()
}

func requireDemoTable(t *testing.T, args ...string) {
	t.Helper()
	status, stdout, stderr := runCommand(t.Context(), args...)
	require.Zero(t, status, stderr)
	require.Contains(t, stderr, "batch...")

	inFlight := map[string]int{}
	for _, row := range regexp.MustCompile(`(?m)^(\S+) +[1-9]\d* [█-▏]+ +(\d+) +0 +0$`).FindAllStringSubmatch(stdout, -1) {
		inFlight[row[1]], _ = strconv.Atoi(row[2])
	}
	require.Len(t, inFlight, 3, stdout)
	require.Equal(t, 1, inFlight["default"])
	require.Equal(t, 8, inFlight["partition-concurrent"])
	require.Greater(t, inFlight["batch"], 8)
}

func TestDemoNeedsNoSetUp(t *testing.T) {
	t.Parallel()
	requireDemoTable(t, "demo")
}

// Not parallel: it looks for any demo's topics.
func TestDemoLeavesNothingInARealCluster(t *testing.T) {
	c := newCluster(t)
	requireDemoTable(t, "demo", "--brokers", strings.Join(c.brokers, ", ")+",")

	until(t, "the topic and the groups are gone", func() bool {
		topics, err := c.admin.ListTopics()
		require.NoError(t, err)
		groups, err := c.admin.ListConsumerGroups()
		require.NoError(t, err)
		names := slices.AppendSeq(slices.Collect(maps.Keys(topics)), maps.Keys(groups))
		return !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "millrace-demo-") })
	})
}

func TestCommandNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"--brokers is empty": {"demo", "--brokers", ""},
		"missing port":       {"demo", "--brokers", "localhost"},
		"address a�[2J":      {"demo", "--brokers", "a\x1b[2J"},
		"unknown flag":       {"demo", "--broker=x"},
		"unknown command":    {"dmeo"},
	} {
		status, stdout, stderr := runCommand(t.Context(), args...)
		require.Equal(t, 1, status)
		require.Contains(t, stderr, want)
		require.Empty(t, stdout)
	}
}
