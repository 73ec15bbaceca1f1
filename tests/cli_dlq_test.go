package tests

import (
	"errors"
	"fmt"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/dlq"
)

func TestCommandSaysWhyItPassesOverANamedEntry(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.fill(4, 3)
	q.command(0, "ignore", "0-0")
	q.command(0, "process", "0-1")

	const resolved = "Already resolved: 0-0. 'millrace dlq history ID' tells what was done.\n"
	require.Equal(t, resolved, q.command(0, "ignore", "0-0"))
	require.Equal(t, resolved+"Already queued: 0-1.\n", q.command(0, "process", "0-0", "0-1"))
	require.Equal(t, "Left out by the other flags: 0-1, 0-2.\n", q.command(0, "ignore", "0-1", "0-2", "--group", "other"))
	require.Equal(t, "Ignored entry 0-2.\n", q.command(0, "ignore", "0-2", "0-02"))
	require.JSONEq(t, `{"matched":0,"resolved":0,"queued":0,"failed":0,"dry_run":false}`, q.command(0, "ignore", "0-0", "--json"))
	require.Contains(t, q.command(1, "show", "0-0"), "'millrace dlq history 0-0'")
}

func TestDryRunFindsAnySourceTopicThatIsMissing(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q, gone := tp.queue(), tp.missingTopic()
	q.fill(1, 3)
	orphan := *q
	orphan.source = gone
	q.letters.send(orphan.letter(0, 0, nil))
	require.Contains(t, q.command(1, "process", "--all", "--to-source", "--dry-run"), fmt.Sprintf("topic %q does not exist", gone.name))
}

func TestCommandDoubtsAnEditThatLooksLikeASlip(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.letters.create(1)
	q.letters.send(q.letter(0, 0, []byte(`{"id":1}`)), q.letter(0, 1, []byte("\x00\x00\x00\x00\x07\x02")))
	try := func(id, payload string) string {
		return q.command(0, "process", id, "--dry-run", "--payload-file", tempFile(t, payload))
	}
	require.Contains(t, try("0-0", `{"id":1}`), "changes nothing in the payload")
	require.Contains(t, try("0-0", `{"id":2`), "is not valid JSON")
	require.Contains(t, try("0-1", `{"id":2}`), "use --json-file with --schema-registry")
	sound := try("0-0", `{"id":2}`)
	require.NotContains(t, sound, "warning")
	require.Contains(t, sound, "with the file's payload.")
	require.Contains(t, q.command(1, "process", "0-1", "--json-file", tempFile(t, "")), "is empty; 'millrace dlq show 0-1 --payload --decode'")

	require.Contains(t, q.command(0, "process", "0-0", "--payload-file", tempFile(t, "text")), "Queued 1 entry", "a script is not stopped")
}

func TestCommandShowsHowAReplayHasFailed(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	q.fill(3, 3)
	q.serve(tp.config(plain), func(msg *message.Message) error {
		if msg.UUID == "0/1" {
			panic("no total")
		}
		return errors.Join(errors.New("validate order 7"), errors.New("unknown currency"))
	})
	const joined = "0-0 failed: validate order 7; unknown currency\n"
	require.Contains(t, q.command(1, "process", "0-0", "--wait"), joined)
	require.Contains(t, q.command(0, "history"), joined)
	require.Contains(t, q.command(1, "process", "0-1", "--wait"), "0-1 failed: panic: no total\n")
	require.Contains(t, q.command(1, "process", "--all", "--yes", "--max-failures", "1"), "'millrace dlq history' shows how they failed")
}

func TestCommandPointsToWhatHelps(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.fill(1, 6)
	require.Contains(t, q.command(1, "causes", "orders.dlq"), "name the queue with --topic")
	require.Contains(t, q.command(0, "show", "0-0"), "--schema-registry shows it as JSON")
	require.Contains(t, q.command(0, "causes", "--error", "DECLINED"), "upper and lower case")
	require.Contains(t, q.command(0, "export", "--contains", "EURO"), "only with --schema-registry")
	require.Equal(t, "[]\n", q.command(0, "preview", "--contains", "EURO", "--json"))

	require.NotContains(t, q.command(0, "summary"), "millrace dlq causes")
	for i := range 20 {
		require.NoError(t, q.fail(message.NewMessage(fmt.Sprint(i), nil), dlq.Permanent(fmt.Errorf("order %d is late", i))))
	}
	require.Contains(t, q.command(0, "summary"), "'millrace dlq causes' counts errors together")
}

func TestSearchOfDecodedPayloadsSaysToLeaveSpacesOut(t *testing.T) {
	t.Parallel()
	eachPaymentFormat(t, func(t *testing.T, p payments) {
		require.Contains(t, p.command(0, "preview", "--schema-registry", p.registry.URL, "--contains", `"nothing": 1`), "searched without spaces")
	})
}
