package tests

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/dlq"
)

// command runs "millrace dlq" on the queue, and returns what it wrote to either stream.
func (q *queue) command(wantStatus int, args ...string) string {
	q.source.t.Helper()
	status, stdout, stderr := runCommand(q.ctx(),
		append([]string{"dlq", "--brokers", strings.Join(q.source.brokers, ","), "--topic", q.letters.name}, args...)...)
	require.Equal(q.source.t, wantStatus, status, stdout+stderr)
	return stdout + stderr
}

func tempFile(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestCommandOperatesAQueue(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	require.Equal(t, "[]\n", q.command(0, "preview", "--json"))
	q.fill(6, 3)
	require.Regexp(t, `(?m)^6 +0 +0 +\S+Z +`+tp.group+` +charge +card declined$`, q.command(0, "summary", "--since", "1h"))
	require.Contains(t, q.command(0, "summary", "--until", "2d"), "No unresolved entry")
	require.Regexp(t, `^ID .*\n0-1 +pending .*\n0-2 .*\nThere are more: go on with --after 0-2\n$`, q.command(0, "preview", "--skip", "1", "--limit", "2"))
	require.Contains(t, q.command(0, "show", "0-3"), tp.name+", partition 0, offset 3")

	require.Contains(t, q.command(1, "ignore"), "give IDs, --limit N")
	require.Contains(t, q.command(1, "ignore", "--all"), "would ignore 6 entries of "+q.letters.name+" for good, and there is no terminal to ask at; add --yes")
	require.Contains(t, q.command(1, "ignore", "--all", "--yes", "--group", ""), "--group is empty")
	require.Contains(t, q.command(1, "ignore", "0-1,0-9", "--yes"), "unknown ID 0-9")
	require.Contains(t, q.command(0, "ignore", "--all", "--dry-run"), "Dry run: would ignore 6 entries")
	require.Len(t, q.preview(dlq.Query{}), 6)
	require.Equal(t, "Ignored entry 0-0.\n", q.command(0, "ignore", "--limit", "1"))
	require.Contains(t, q.command(1, "show", "0-0"), "already resolved")

	require.Contains(t, q.command(0, "process", "0-1"), "Queued 1 entry")
	require.Contains(t, q.command(1, "process", "0-2", "--wait", "--timeout", "1ns"), "--timeout (1ns) is over")
	h, payloads := declining("0/3"), make(chan []byte, 10)
	q.serve(tp.config(plain), func(msg *message.Message) error {
		if msg.UUID == "0/2" {
			payloads <- msg.Payload
		}
		return h.handle(msg)
	})
	const mended = "\xef\xbb\xbf{\r\n\x00\xff}\r\n"
	require.Contains(t, q.command(1, "process", "--all", "--payload-file", tempFile(t, mended)), "is for one entry")
	require.Contains(t, q.command(0, "process", "0-2", "--wait", "--payload-file", tempFile(t, mended)), "byte order mark")
	require.Equal(t, mended, string(<-payloads))
	require.Contains(t, q.command(1, "process", "--all", "--yes", "--wait"), "Of 3 entries: 2 resolved, 1 failed again, 0 queued.")

	q.park("from no consumer")
	require.Contains(t, q.command(1, "process", "0-6"), "first 0-6: use --to-topic")
	require.JSONEq(t, `{"matched":1,"resolved":1,"queued":0,"failed":0,"dry_run":false}`, q.command(0, "process", "0-6", "--to-topic", tp.name, "--json"))
	require.Contains(t, q.command(0, "prune", "--dry-run"), "would delete 3 resolved records")
	require.Contains(t, q.command(1, "prune"), "--yes")
	require.Equal(t, "Deleted 3 resolved records.\nWhat lies behind an unresolved entry stays: [0-3].\n", q.command(0, "prune", "-y"))
}

func TestCommandGuardsAgainstSlips(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	q.fill(1, 3)
	require.Contains(t, q.command(1, "process", "0-0", "--payload-file", tempFile(t, "")), "is empty; to send")
	require.Contains(t, q.command(1, "process", "0-0", "--to-topic", "no-"+tp.name, "--dry-run"), "does not exist")
	q.command(0, "process", "0-0", "--payload-file", tempFile(t, "x"))
	require.Contains(t, q.command(0, "preview"), "queued, edited")
	require.Contains(t, q.command(1, "process", "0-0", "--wait", "--timeout", "1s"), "--timeout")

	live := tp.missingTopic().queue()
	live.letters.create(1)
	live.letters.publish(3)
	require.Contains(t, live.command(0, "summary"), "really a dead-letter queue?")
	require.Contains(t, live.command(0, "ignore", "--all", "--yes"), "really a dead-letter queue?")
	require.Contains(t, live.command(1, "prune", "--yes"), "may be a live topic")
	require.Len(t, live.letters.records(), 3)
	require.Contains(t, live.command(0, "prune", "--yes", "--force"), "Deleted 3")
}

func TestCommandKeepsOtherPeoplesBytesFromTheTerminal(t *testing.T) {
	t.Parallel()
	const hostile = "\x1b[2J\u009b31m\x7f\r\a\u202e\U000e0001é"
	q := newTopic(t, 1).queue()
	q.letters.create(1)
	for _, value := range []string{hostile, hostile + "\xff\x9b\x00"} {
		record := q.letter(0, len(value), []byte(value), hostile, value,
			"millrace-dlq-error", value, "millrace-dlq-group", value, "millrace-dlq-handler", value, "millrace-dlq-topic", value,
			"millrace-dlq-timestamp", "1772366400000000")
		record.Key = sarama.StringEncoder(value)
		q.letters.send(record)
	}

	for _, command := range []string{"summary", "preview", "show 0-0", "show 0-1", "ignore --all --dry-run"} {
		for _, format := range []string{"", " --json"} {
			output := q.command(0, strings.Fields(command+format)...)
			require.Equal(t, strings.ToValidUTF8(output, ""), output)
			require.Equal(t, -1, strings.IndexFunc(output, func(r rune) bool { return !unicode.IsGraphic(r) && r != '\n' }), "%q", output)
		}
	}

	var entries []struct {
		Value       *string
		ValueBase64 []byte `json:"value_base64"`
	}
	require.NoError(t, json.Unmarshal([]byte(q.command(0, "preview", "--json")), &entries))
	require.Equal(t, hostile, *entries[0].Value)
	require.Nil(t, entries[1].Value)
	require.Equal(t, hostile+"\xff\x9b\x00", string(entries[1].ValueBase64))
	require.Equal(t, hostile+"\xff\x9b\x00", q.command(0, "show", "0-1", "--payload"))
}

func TestCommandHasHelpVersionAndCompletion(t *testing.T) {
	t.Parallel()
	for command, want := range map[string]string{
		"--version": "millrace version", "dlq": "Examples:", "dlq process --help": "--payload-file order.json",
		"completion zsh": "#compdef millrace", "__complete dlq pr": "prune",
	} {
		status, stdout, _ := runCommand(t.Context(), strings.Fields(command)...)
		require.Zero(t, status)
		require.Contains(t, stdout, want)
	}
}
