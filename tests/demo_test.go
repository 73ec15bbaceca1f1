package tests

import (
	"bufio"
	"context"
	"fmt"
	"io"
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
	status = cli.Run(ctx, args, strings.NewReader(""), &out, &errOut)
	return status, out.String(), errOut.String()
}

func requireDemoTable(t *testing.T, args ...string) {
	t.Helper()
	status, stdout, stderr := runCommand(t.Context(), args...)
	require.Zero(t, status, stderr)
	require.Contains(t, stderr, "batch...")

	require.Contains(t, stdout, "Ignored 1. The bank is back: processed 3, of which 3 resolved. 7 charged, 0 pending.")

	inFlight := map[string]int{}
	for _, row := range regexp.MustCompile(`(?m)^(\S+) +[1-9]\d* [█-▏]+ +(\d+) +0 +0$`).FindAllStringSubmatch(stdout, -1) {
		inFlight[row[1]], _ = strconv.Atoi(row[2])
	}
	require.Len(t, inFlight, 6, stdout)
	require.Equal(t, 1, inFlight["default"])
	require.Equal(t, 8, inFlight["partition-concurrent"])
	for _, model := range []string{"batch", "batch-handler", "key-concurrent", "unordered"} {
		require.Greater(t, inFlight[model], 8, model)
	}
	requireDemoOutage(t, stdout)
}

func requireDemoOutage(t *testing.T, stdout string) {
	t.Helper()
	row := func(breaker string) (calls, parked int) {
		_, rest, found := strings.Cut(stdout, "\n"+breaker+" ")
		require.True(t, found, stdout)
		var stored int
		_, err := fmt.Sscan(rest, &calls, &parked, &stored)
		require.NoError(t, err, stdout)
		require.Equal(t, 1600, parked+stored, stdout)
		return calls, parked
	}
	callsWithout, parkedWithout := row("off")
	require.Positive(t, parkedWithout, stdout)
	require.GreaterOrEqual(t, callsWithout, 3*parkedWithout, "a message is parked after three failed calls")

	callsWith, parkedWith := row("on")
	require.Zero(t, parkedWith, stdout)
	require.GreaterOrEqual(t, callsWith, 10, "it takes ten failures to open the breaker")
	require.Less(t, callsWith, min(150, callsWithout), stdout)
}

func TestDemoNeedsNoSetUpAndTheCommandsThatItPrintsWork(t *testing.T) {
	t.Parallel()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	printed, out := io.Pipe()
	status := make(chan int, 1)
	go func() {
		status <- cli.Run(ctx, []string{"demo", "--keep"}, nil, out, io.Discard)
		_ = out.Close()
	}()

	var commands []string
	lines := bufio.NewScanner(printed)
	for lines.Scan() && !strings.HasPrefix(lines.Text(), "Ctrl-C") {
		if _, command, ok := strings.Cut(lines.Text(), " millrace "); ok {
			commands = append(commands, command)
		}
	}
	charged := make(chan int, 1)
	go func() {
		rest, _ := io.ReadAll(printed)
		charged <- strings.Count(string(rest), "The consumer charged")
	}()

	require.Len(t, commands, 7)
	var said strings.Builder
	for _, command := range commands {
		args := strings.Fields(strings.NewReplacer("--all", "--all --yes", "prune", "prune --yes").Replace(command))
		require.Zero(t, cli.Run(ctx, args, strings.NewReader(`{"pay":"card"}`), &said, &said), said.String())
	}
	require.Contains(t, said.String(), "Deleted 8 resolved records.")
	stop()
	require.Zero(t, await(t, "the demo ends", status))
	require.Equal(t, 3, <-charged)
}

// Not parallel: its table needs idle cores.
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
		`address a\x1b[2J`:   {"demo", "--brokers", "a\x1b[2J"},
		"unknown flag":       {"demo", "--broker=x"},
		"unknown command":    {"dmeo"},
	} {
		status, stdout, stderr := runCommand(t.Context(), args...)
		require.Equal(t, 1, status)
		require.Contains(t, stderr, want)
		require.Empty(t, stdout)
	}
}
