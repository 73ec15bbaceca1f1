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
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli"
)

func runCommand(ctx context.Context, args ...string) (status int, stdout, stderr string) {
	var out, errOut strings.Builder
	status = cli.Run(ctx, args, strings.NewReader(""), &out, &errOut)
	return status, out.String(), errOut.String()
}

// keptDemo is a run of "millrace demo --keep" that has printed its commands.
type keptDemo struct {
	printed  string
	commands []string
	// stop ends the demo, and returns what else it has printed, and its progress.
	stop func() (rest, stderr string)
}

func keepDemo(t *testing.T, flags ...string) (d keptDemo) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	var stderr strings.Builder
	status := make(chan int, 1)
	go func() {
		status <- cli.Run(ctx, append([]string{"demo", "--keep"}, flags...), nil, out, &stderr)
		_ = out.Close()
	}()

	lines := bufio.NewScanner(printed)
	for lines.Scan() && !strings.HasPrefix(lines.Text(), "Ctrl-C") {
		d.printed += lines.Text() + "\n"
		if _, command, ok := strings.Cut(lines.Text(), " millrace "); ok {
			d.commands = append(d.commands, command)
		}
	}
	rest := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(printed)
		rest <- text
	}()
	d.stop = func() (string, string) {
		t.Helper()
		cancel()
		require.Zero(t, await(t, "the demo ends", status), &stderr)
		return string(<-rest), stderr.String()
	}
	return d
}

func requireDemoTable(t *testing.T, stdout string) {
	t.Helper()
	require.Contains(t, stdout, "Ignored 1. The bank is back: processed 6, of which 6 resolved. 11 charged, 0 pending.")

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
	d := keepDemo(t)
	require.Contains(t, d.printed, `The 7 errors have 3 causes:

count  cause
4      charge order-<id>: Put "https://bank.example/pay/<id>": dial tcp <address>: connection refused
2      charge order-<id>: wallet <id>: status 503 after <duration>
1      decode order-<id>: invalid character <value> looking for beginning of value
`)
	address := regexp.MustCompile(`pending\.\n\nThe console is at (http://127\.0\.0\.1:\d+/)\n`).FindStringSubmatch(d.printed)
	require.NotNil(t, address, d.printed)
	require.True(t, consoleAt(t, address[1]).mayAct())
	requireDemoPast(t, d)

	require.Len(t, d.commands, 18, d.printed)
	require.Regexp(t, "^dlq causes ", d.commands[0])
	unattended := strings.NewReplacer("--all", "--all --yes", "prune", "prune --yes", "--park", "--park --yes", "oldest", "oldest --yes", "--watch", "")
	var said strings.Builder
	for _, command := range d.commands {
		require.Zero(t, cli.Run(t.Context(), strings.Fields(unattended.Replace(command)), strings.NewReader(`{"pay":"card"}`), &said, &said), said.String())
	}
	require.Contains(t, said.String(), "Deleted 14 resolved records.")
	require.Regexp(t, `with \d+ finished beyond it.\n  Last error: the parcel has no address\n`, said.String())
	require.Equal(t, 4, strings.Count(said.String(), "Applied by 1 of 1 member"))
	require.Regexp(t, `0-0 +pending .* parcel-10 `, said.String())
	rest, _ := d.stop()
	require.Equal(t, 6, strings.Count(rest, "The consumer charged"))
}

// requireDemoPast checks the queue and the groups that the demo keeps for its console.
func requireDemoPast(t *testing.T, d keptDemo) {
	t.Helper()
	brokers := regexp.MustCompile(`embedded broker at (\S+)\.`).FindStringSubmatch(d.printed)[1:]
	queue, err := dlq.New(dlq.Config{Brokers: brokers, Topic: "orders.dlq"}, nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, queue.Close()) }()
	causes, err := queue.Causes(t.Context(), dlq.Query{})
	require.NoError(t, err)
	require.Len(t, causes, 6)
	bank, tax, declined := causes[0], causes[1], causes[2]
	require.Equal(t, 1200, bank.Count)
	require.Positive(t, bank.Held)
	require.Greater(t, declined.Last.Sub(declined.First), 20*time.Hour)
	until(t, "the tax service's cause has grown", func() bool {
		later, err := queue.Preview(t.Context(), dlq.Query{Cause: tax.ID, Skip: tax.Count, Limit: 1})
		require.NoError(t, err)
		return len(later) > 0
	})

	history, err := queue.History(t.Context(), dlq.HistoryQuery{})
	require.NoError(t, err)
	var outcomes []string
	for _, action := range history {
		outcomes = append(outcomes, fmt.Sprint(action.By, " ", action.Kind, " ", action.Outcomes[0].State))
	}
	require.Equal(t, []string{"on-call replay resolved", "support replay failed", "payments-team ignore resolved"}, outcomes)
	_, groups, _ := runCommand(t.Context(), "group", "list", "--brokers", brokers[0])
	require.Regexp(t, `order-emails .* paused`, groups)
	require.NotContains(t, groups, "millrace-demo-")
}

// Not parallel: its table needs idle cores.
func TestDemoLeavesNothingInARealCluster(t *testing.T) {
	c := newCluster(t)
	d := keepDemo(t, "--brokers", strings.Join(c.brokers, ", ")+",")
	_, stderr := d.stop()
	require.Contains(t, stderr, "batch...")
	requireDemoTable(t, d.printed)
	require.Regexp(t, `millrace group pause .* --control-topic millrace-demo-`, d.printed)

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
