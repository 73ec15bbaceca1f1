package tests

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/cli"
)

// commandLine returns the arguments of "millrace group" for a line in which GROUP and TOPIC stand for the test's, and then more.
func (s *steerer) commandLine(line string, more ...string) []string {
	line = strings.NewReplacer("GROUP", s.source.group, "TOPIC", s.source.name).Replace(line)
	return slices.Concat([]string{"group", "--brokers", strings.Join(s.source.brokers, ","), "--control-topic", s.records.name}, strings.Fields(line), more)
}

// command runs a commandLine, and returns what it wrote to either stream. The test's topic, and so its group, is NAME there.
func (s *steerer) command(wantStatus int, line string, more ...string) string {
	s.source.t.Helper()
	status, stdout, stderr := runCommand(s.ctx(), s.commandLine(line, more...)...)
	require.Equal(s.source.t, wantStatus, status, "%s: %s", line, stdout+stderr)
	return strings.ReplaceAll(stdout+stderr, s.source.name, "NAME")
}

// commandJSON returns the standard output of a command that succeeds with --json.
func (s *steerer) commandJSON(line string) json.RawMessage {
	s.source.t.Helper()
	status, stdout, stderr := runCommand(s.ctx(), s.commandLine(line, "--json")...)
	require.Zero(s.source.t, status, stderr)
	return json.RawMessage(strings.ReplaceAll(stdout, s.source.name, "NAME"))
}

// runningCommand is a command whose two streams are read as it writes them.
type runningCommand struct {
	t      testing.TB
	lines  *bufio.Scanner
	status chan int
}

func (s *steerer) start(ctx context.Context, line string) runningCommand {
	printed, out := io.Pipe()
	s.source.t.Cleanup(func() { _ = printed.Close() })
	c := runningCommand{s.source.t, bufio.NewScanner(printed), make(chan int, 1)}
	go func() {
		c.status <- cli.Run(ctx, s.commandLine(line), nil, out, out)
		_ = out.Close()
	}()
	return c
}

func (c runningCommand) next() string {
	c.t.Helper()
	require.True(c.t, c.lines.Scan(), "the command has ended")
	return c.lines.Text()
}

// end waits for the command's end, and returns the rest of its output.
func (c runningCommand) end(wantStatus int) (rest string) {
	c.t.Helper()
	for c.lines.Scan() {
		rest += c.lines.Text() + "\n"
	}
	require.Equal(c.t, wantStatus, <-c.status, rest)
	return rest
}

// requireFields checks some of the fields of a JSON object, at any depth.
func requireFields(t *testing.T, want string, got json.RawMessage) {
	t.Helper()
	var elements, gotElements []json.RawMessage
	var fields, gotFields map[string]json.RawMessage
	switch {
	case json.Unmarshal([]byte(want), &elements) == nil && len(elements) > 0:
		require.NoError(t, json.Unmarshal(got, &gotElements))
		require.Len(t, gotElements, len(elements), string(got))
		for i, element := range elements {
			requireFields(t, string(element), gotElements[i])
		}
	case json.Unmarshal([]byte(want), &fields) == nil && len(fields) > 0:
		require.NoError(t, json.Unmarshal(got, &gotFields))
		for name, field := range fields {
			require.Contains(t, gotFields, name)
			requireFields(t, string(field), gotFields[name])
		}
	default:
		require.JSONEq(t, want, string(got))
	}
}

// stoppedGroup has read ten records in each partition, without Control, and has finished all but the fourth.
func stoppedGroup(tp *topic) *steerer {
	tp.t.Helper()
	tp.publishKeyed(10, stuckAt(func(n int) bool { return n == 3 }))
	var l ledger
	m := tp.consume(tp.config(byKey), l.declineStuck)
	l.await(tp, 9*tp.partitions)
	m.stop()
	return tp.steerer()
}

func TestGroupCommandFindsAStuckRecordAndParksIt(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeyed(10, stuckAt(func(n int) bool { return n == 3 }))
	q, operator, config := tp.queue(), tp.steerer(), tp.steered(byKey, func(c *control.Config) { c.Name = "pod-1" })
	config.DeadLetters = q.Queue
	var l ledger
	tp.consume(config, l.declineStuck)
	l.await(tp, 9)
	operator.awaitStuck(3)
	operator.awaitStatus("the acks are committed", func(s control.Status) bool { return s.Partitions[0].FinishedBeyond == 6 })

	status := operator.command(0, "status GROUP")
	require.Regexp(t, `^Group NAME is running at \S+: 1 member, 1 partition, lag 7, .*\n\nNeeds attention:\n`+
		`- NAME/0@3 is unfinished after \w+ and \d+ failed attempts?, with 6 finished beyond it.\n  Last error: card declined\n`+
		`  To move it to the dead-letter queue: millrace group skip NAME NAME/0@3 --park`, status)
	require.Regexp(t, `(?m)^NAME/0 +pod-1 +7 +\d +\S+/s +NAME/0@3 +\w+ +\d+ +card declined$`, status)
	requireFields(t, `{"group": "NAME", "state": "Stable", "members": [{"name": "pod-1", "report_old": false}], "warnings": [], "partitions": [
		{"committed": 3, "end": 10, "lag": 7, "pause": null, "breaker": "off", "oldest": {"record": "NAME/0@3", "error": "card declined"}}]}`,
		operator.commandJSON("status GROUP"))
	require.Regexp(t, `(?m)^NAME +running +1 +1 +7 .*NAME$`, operator.command(0, "list"))

	require.Contains(t, operator.command(1, "skip GROUP TOPIC/0@3"),
		"this would skip NAME/0@3 of group NAME, passing over 1 record and repeating 0, and there is no terminal to ask at; add --yes")
	require.Regexp(t, `key stuck, .*\nDry run: would park NAME/0@3 of group NAME in NAME.dlq,`, operator.command(0, "skip GROUP TOPIC:0@3 --park --dry-run --yes"))
	require.Contains(t, operator.command(1, "skip GROUP TOPIC/0@4 --yes"), "already finished")
	require.Contains(t, operator.command(1, "skip GROUP TOPIC/0@10 --yes"), "not in the log")
	require.Empty(t, operator.status().Requests)

	require.Contains(t, operator.command(0, "skip GROUP TOPIC/0@3 --park -y --by on-call --reason hopeless"), "Parked NAME/0@3 of group NAME in NAME.dlq")
	tp.awaitCommits(10)
	require.Equal(t, []string{"0/3"}, entryUUIDs(q.awaitEntries(1)))
	l.requireHandled(tp, id{0, 3})
	require.Regexp(t, `park NAME/0@3, by on-call \w+ ago \("hopeless"\): done`, operator.command(0, "status GROUP"))
}

func TestGroupCommandPausesAndLimits(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 3)
	var l ledger
	operator := tp.steerer()
	for _, name := range []string{"pod-1", "pod-2"} {
		tp.subscribe(tp.steered(plain, func(c *control.Config) { c.Name = name })).handle(l.ack)
	}
	operator.awaitReports(2)
	require.Contains(t, operator.command(0, "status GROUP"), "\nNothing needs attention.\n")

	require.Regexp(t, `^Paused group NAME until \S+ \(in 2d12h\).\nApplied by 2 of 2 members: pod-\d, pod-\d.\n$`,
		operator.command(0, "pause GROUP --for 2d12h --by on-call --reason deploy"))
	require.WithinDuration(t, time.Now().Add(60*time.Hour), operator.status().Pauses[0].Until, patience)
	require.Contains(t, operator.command(0, "resume GROUP TOPIC/2,0"), "Resumed NAME/0,2 of group NAME.\nThere it ends the pause of the whole group, by on-call ")
	tp.publish(1)
	l.await(tp, 2)
	require.Regexp(t, `Paused: the whole group except NAME/0, NAME/2, by on-call \w+ ago \("deploy"\), until \S+ \(in 2d1\dh\)`, operator.command(0, "status GROUP"))
	requireFields(t, `{"partitions": [{"pause": null}, {"pause": {"by": "on-call", "partition": null}, "paused_by": ["operator"]}, {"paused_by": []}]}`,
		operator.commandJSON("status GROUP"))
	require.Equal(t, 2, l.count())
	requireFields(t, `{"topic": "", "partitions": [], "members": [{"applied": true}, {"applied": true}]}`, operator.commandJSON("resume GROUP"))
	l.await(tp, 3)

	require.Contains(t, operator.command(0, "limit GROUP TOPIC --rate 12.5"), "to 12.5 a second for each member. With 2 members that is up to 25 in all.")
	require.Contains(t, operator.command(0, "limit GROUP TOPIC --rate 12.5/s"), "There it replaces the limit of NAME to 12.5/s, by ")
	refused := operator.command(1, "limit GROUP TOPIC --in-flight 010")
	require.Contains(t, refused, "to 10 in flight")
	require.Regexp(t, `NOT applied by pod-1 .*has no limit on messages in flight`, refused)
	require.Contains(t, refused, "not applied by 2 of 2 members; the change is stored all the same")
	require.Regexp(t, `(?s)Limited: NAME, to 12.5/s for each member.*\nNAME/0 [^\n]* 12.5/s`, operator.command(0, "status GROUP"))
	require.Contains(t, operator.command(0, "limit GROUP --rate 0 --in-flight 0"), "Lifted the limit on the rate of group NAME.")
	require.Empty(t, operator.status().Limits)
}

func TestGroupCommandNamesAMemberWithoutControl(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(2)
	operator, m := tp.steerer(), tp.subscribe(tp.config(plain))
	m.next().Ack()
	tp.awaitCommits(1)
	require.Regexp(t, `(?s)No report from \S+, so only the commits tell.*\nNAME/0 +\S+ +1 +NAME/0@1\n`, operator.command(0, "status GROUP"))

	status, stdout, stderr := runCommand(operator.ctx(), operator.commandLine("pause GROUP --json")...)
	require.Equal(t, 1, status)
	requireFields(t, `{"until": null, "members": [{"applied": false, "in_flight": null}]}`, json.RawMessage(stdout))
	require.Contains(t, stdout, "it has no Control")
	require.Contains(t, stderr, "stored all the same")
	require.Len(t, operator.status().Pauses, 1)
	m.next().Ack()
}

func TestGroupCommandSteersAStoppedGroup(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	operator := stoppedGroup(tp)
	require.Regexp(t, `(?s)^Group NAME is stopped .*- NAME/1@3 is unfinished, with 6 finished beyond it.`, operator.command(0, "status GROUP"))
	requireFields(t, `{"members": [], "partitions": [{"in_flight": null, "reported_at": null, "oldest": {"offset": 3, "attempts": null}}, {"finished_beyond": 6}]}`,
		operator.commandJSON("status GROUP"))
	require.Regexp(t, `(?s)The group is stopped. The change is stored.*warning: NAME.control has no report of this group`, operator.command(0, "pause GROUP TOPIC/1"))
	require.Contains(t, operator.command(0, "rewind GROUP --dry-run --to 5"), "moves FORWARD over 2 unfinished records, which will never run")
	require.Regexp(t, `^GROUP .*\nNAME .*paused.*\n$`, operator.command(0, "list GROUP"))

	for place, want := range map[string]string{
		"0": "offset 0, passing over 0 records and repeating 18.", "5": "offset 5, passing over 2 records and repeating 10.",
		"Oldest": "oldest, passing over 0 records and repeating 18.", "newest": "newest, passing over 2 records and repeating 0.",
		"1D2H": "Z, passing over 0 records and repeating 18.",
		"2d":   "Z, passing over 0 records and repeating 18.", "2001-02-03 04:05": "2001-02-03T04:05:00Z, passing over 0 records and repeating 18.",
	} {
		require.Contains(t, operator.command(0, "rewind GROUP --dry-run --to", place), want)
	}
	require.Contains(t, operator.command(1, "rewind GROUP --to oldest"), "no terminal")
	require.Equal(t, []int64{3, 3}, tp.commits())

	require.Contains(t, operator.command(1, "skip GROUP TOPIC/0@3 --park --yes"), "give its topic as --queue")
	require.Contains(t, operator.command(1, "skip GROUP TOPIC/0@3 --park --queue TOPIC.dlq --yes"), `invalid --queue "NAME.dlq": no report names it, so it must exist`)
	q := tp.queue()
	q.letters.create(1)
	requireFields(t, `{"action": "park", "key": "stuck", "queue": "NAME.dlq", "passed": 1, "live": false, "request": {"state": "done"}, "earlier": null}`,
		operator.commandJSON("skip GROUP TOPIC/0@3 --park --queue TOPIC.dlq --yes"))
	q.awaitEntries(1)
	require.Contains(t, operator.command(0, "rewind GROUP TOPIC/1 --to 1 --yes --by first --expires 10m"),
		"Rewound NAME/1 of group NAME to offset 1, passing over 0 records and repeating 8.")
	require.Equal(t, []int64{10, 1}, tp.commits())
	rewind := operator.status().Requests[1]
	require.Equal(t, 10*time.Minute, rewind.Expires.Sub(rewind.At))
	require.Contains(t, operator.command(0, "rewind GROUP TOPIC/1 --to 0 --dry-run"), "There is an earlier request: rewind NAME/1 to 1, by first")
}

func TestGroupCommandGuardsAgainstSlips(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	operator := stoppedGroup(tp)
	for _, c := range []struct{ line, last, want string }{
		{"pause", "", "the group is empty"},
		{"pause GROUP", "", "the topic is empty"},
		{"resume GROUP", " ", "the topic is empty"},
		{"pause GROUP", "/0", "the topic is empty"},
		{"pause GROUP", tp.name + "/", "is not a number"},
		{"pause GROUP", tp.name + "/-1", "is not a number"},
		{"pause GROUP", tp.name + "/0@3", "only skip takes"},
		{"pause GROUP TOPIC", "0", "pause takes GROUP [TOPIC[/PARTITION]]"},
		{"pause GROUP --for", "", "above zero"},
		{"pause GROUP --for", "0", "above zero"},
		{"pause GROUP --for", "-1d", "above zero"},
		{"pause GROUP --for", "999999d", "above zero"},
		{"pause GROUP --control-topic", "", "--control-topic is empty"},
		{"pause GROUP --control-topic", "a b", "invalid --control-topic"},
		{"pause GROUP --reason", strings.Repeat("x", 501), "invalid --reason"},
		{"pause GROUP --by", strings.Repeat("x", 201), "invalid --by"},
		{"pause GROUP", "ordres", `which has "NAME"`},
		{"pause GROUP", tp.name + "/1", "which has 0 to 0"},
		{"status --watch", tp.group + "x", `"NAME"`},
		{"limit GROUP", tp.name, "give --rate, --in-flight or both"},
		{"limit GROUP --rate 1", "", "the topic is empty"},
		{"limit GROUP --rate 1", tp.name + "/0", "not a partition"},
		{"limit GROUP --rate", "NaN", "invalid --rate"},
		{"limit GROUP --in-flight", "-1", "invalid --in-flight"},
		{"skip -y GROUP", tp.name + "/0@", "is not TOPIC/PARTITION@OFFSET"},
		{"skip -y GROUP", tp.name + "@3", "is not TOPIC/PARTITION@OFFSET"},
		{"skip -y GROUP TOPIC/0@3 --queue", "q", "invalid --queue: it would be ignored without --park"},
		{"skip -y GROUP TOPIC/0@3 --park --queue", "", "--queue is empty"},
		{"skip -y GROUP TOPIC/0@3 --expires", "2h", "invalid --expires"},
		{"rewind -y GROUP --to oldest", "", "the topic is empty"},
		{"rewind -y GROUP --to", "", "--to is missing or empty"},
		{"rewind -y GROUP --to", "-0", "is not an offset"},
		{"rewind -y GROUP --to", "tuesday", "is not a place"},
		{"rewind -y GROUP --to", "2999-01-01", "invalid --to"},
		{"", "puase", "choose list, status, pause, resume, limit, skip or rewind"},
	} {
		require.Contains(t, operator.command(1, c.line, c.last), c.want)
	}
	status := operator.status()
	require.Zero(t, len(status.Pauses)+len(status.Limits)+len(status.Requests))
	require.Equal(t, []int64{3}, tp.commits())
}

// Not parallel: it sets the environment.
func TestGroupCommandDoesNotTakeTheQueueForItsControlTopic(t *testing.T) {
	tp := newFakeTopic(t, 1)
	operator := stoppedGroup(tp)
	t.Setenv("MILLRACE_BROKERS", strings.Join(tp.brokers, ","))
	t.Setenv("MILLRACE_TOPIC", "orders.dlq")
	for variable, topic := range map[string]string{"": control.DefaultTopic, operator.records.name: operator.records.name} {
		t.Setenv("MILLRACE_CONTROL_TOPIC", variable)
		status, stdout, stderr := runCommand(operator.ctx(), "group", "pause", tp.group)
		require.Zero(t, status, stderr)
		require.Contains(t, stdout, "stored in "+topic+",")
	}
	require.Len(t, operator.status().Pauses, 1)
}

func TestInterruptedRewindStaysOpenAndTheNextCommandJoinsIt(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(2)
	config := tp.steered(plain)
	drainForEver(&config)
	operator, m := tp.steerer(), tp.subscribe(config)
	m.next().Ack()
	unanswered := m.next() // It keeps the partition from draining, and so the request open.
	tp.awaitCommits(1)
	operator.awaitReports(1)

	ctx, interrupt := context.WithCancel(operator.ctx())
	defer interrupt()
	first := operator.start(ctx, "rewind GROUP --to 0 --yes --by first")
	operator.awaitStatus("the request is stored", func(s control.Status) bool { return len(s.Requests) == 1 })
	require.Contains(t, operator.command(0, "status GROUP"), "- Open until")
	time.Sleep(quiet) // Nothing shows that the command has read its own request back.
	interrupt()
	require.Contains(t, first.end(1), "stays open and can take effect until")

	second := operator.start(operator.ctx(), "rewind GROUP --to 0 --yes --by second")
	require.Regexp(t, `^There is an earlier request: .* by first .*: open.$`, second.next())
	time.Sleep(quiet) // The command has made its plan, but nothing shows that it has joined.
	unanswered.Ack()
	require.Regexp(t, `(?s)The same was asked for by first .* joined that request.*\nRewound `, second.end(0))
	require.Len(t, operator.status().Requests, 1)
	for range 2 {
		m.next().Ack()
	}
}

func TestWatchGoesOnAfterAFailedRefresh(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	operator := stoppedGroup(tp)
	var denied atomic.Bool
	tp.fake.ControlKey(kmsg.DescribeGroups.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		tp.fake.KeepControl()
		response := request.ResponseKind().(*kmsg.DescribeGroupsResponse)
		response.Groups = []kmsg.DescribeGroupsResponseGroup{{Group: tp.group, ErrorCode: kerr.GroupAuthorizationFailed.Code}}
		return response, nil, denied.Load()
	})

	ctx, interrupt := context.WithCancel(operator.ctx())
	defer interrupt()
	watch := operator.start(ctx, "status GROUP --watch --json")
	requireFields(t, `{"pauses": [], "partitions": [{"lag": 7}]}`, json.RawMessage(watch.next()))
	denied.Store(true)
	require.Contains(t, watch.next(), "failed, and is tried again")
	denied.Store(false)
	tp.publish(1)
	requireFields(t, `{"partitions": [{"lag": 8}]}`, json.RawMessage(watch.next()))
	interrupt()
	watch.end(0)
}

func TestGroupCommandKeepsOtherPeoplesBytesFromTheTerminal(t *testing.T) {
	t.Parallel()
	const hostile = "\x1b[2J\u009b31m\x7f\r\a\t\u202e\U000e0001é\nforged\xff"
	tp := newTopic(t, 1)
	tp.publishKeyed(2, func(n int) string { return strings.ToValidUTF8(hostile, "") + strconv.Itoa(n) })
	operator := tp.steerer()
	tp.consume(tp.steered(byKey, func(c *control.Config) { c.Name = hostile }), func(*message.Message) error {
		return errors.New(hostile)
	})
	operator.awaitStuck(0)

	requireOnlyText := func(output string) {
		t.Helper()
		require.Contains(t, output, "forged")
		require.NotContains(t, output, "\nforged")
		require.Equal(t, strings.ToValidUTF8(output, ""), output)
		require.Equal(t, -1, strings.IndexFunc(output, func(r rune) bool { return !unicode.IsGraphic(r) && r != '\n' }), "%q", output)
	}
	author := []string{"--by", hostile, "--reason", hostile}
	operator.command(0, "skip GROUP TOPIC/0@1 --yes", author...)
	for _, format := range []string{"", " --json"} {
		requireOnlyText(operator.command(0, "status GROUP"+format))
		requireOnlyText(operator.command(0, "pause GROUP"+format, author...))
		requireOnlyText(operator.command(0, "limit GROUP --rate 1"+format, author...))
		requireOnlyText(operator.command(0, "status GROUP"+format))
		requireOnlyText(operator.command(0, "skip GROUP TOPIC/0@0 --dry-run"+format))
		requireOnlyText(operator.command(1, "skip GROUP TOPIC/0@1 --dry-run"+format))
	}
}
