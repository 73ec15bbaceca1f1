package tests

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/dlq"
)

// facts returns the records of the state topic, but for those of the history.
func (q *queue) facts() []*sarama.ConsumerMessage {
	return slices.DeleteFunc(q.state.records(), func(r *sarama.ConsumerMessage) bool { return strings.HasPrefix(string(r.Key), "history/") })
}

// story returns a line for each outcome, oldest first.
func (q *queue) story(entry dlq.ID) (lines []string) {
	q.source.t.Helper()
	actions, err := q.History(q.ctx(), dlq.HistoryQuery{Entry: entry})
	require.NoError(q.source.t, err)
	for _, a := range slices.Backward(actions) {
		for _, o := range a.Outcomes {
			edited := map[bool]string{true: "edited"}[o.Edited]
			lines = append(lines, strings.Join(strings.Fields(fmt.Sprintln(a.By, a.Kind, o.Entry, edited, o.Topic, o.State, o.Error, a.Reason)), " "))
		}
	}
	return lines
}

func named(ids ...dlq.ID) dlq.Query { return dlq.Query{IDs: ids} }

func TestHistoryHasEachActionWithItsOutcomeThroughCompactionAndPruning(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	q.fill(6, 1)
	q.state.create(1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0")
	require.Empty(t, q.story(""))
	q.process(everything, dlq.ProcessOptions{DryRun: true, By: "nobody"})

	q.process(named("0-0", "0-1"), dlq.ProcessOptions{By: "ops", Reason: "(bank is back)"})
	require.Equal(t, []string{"ops replay 0-0 queued (bank is back)", "ops replay 0-1 queued (bank is back)"}, q.story(""))
	_, err := q.IgnoreWith(q.ctx(), named("0-1"), dlq.IgnoreOptions{By: "support", Reason: "(refunded)"})
	require.NoError(t, err)
	service := q.serve(tp.config(plain), func(msg *message.Message) error {
		if string(msg.Payload) == "good" {
			return nil
		}
		return fmt.Errorf("bad payload %q", msg.Payload)
	})
	until(t, "the replay has failed", func() bool { return q.preview(named("0-0"))[0].Replays == 1 })
	for _, payload := range []string{"worse", "good"} {
		q.process(named("0-0"), dlq.ProcessOptions{By: "ops", Wait: true, Edit: func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
			e.Record.Value = []byte(payload)
			return e.Record, nil
		}})
	}
	require.NoError(t, service.Close())
	q.process(named("0-2", "0-3", "0-4"), dlq.ProcessOptions{By: "job", Handler: declining("0/2").handle, Edit: func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
		return nil, map[dlq.ID]error{"0-4": dlq.ErrIgnore}[e.ID]
	}})
	q.process(named("0-2", "0-5"), dlq.ProcessOptions{By: "ops", ToSource: true})

	want := []string{
		`ops replay 0-0 failed bad payload "\x00" (bank is back)`, "ops replay 0-1 overtaken (bank is back)",
		"support ignore 0-1 resolved (refunded)",
		`ops replay 0-0 edited failed bad payload "worse"`, "ops replay 0-0 edited resolved",
		"job handle 0-2 failed card declined", "job handle 0-3 resolved", "job ignore 0-4 resolved",
		"ops republish 0-2 " + tp.name + " resolved", "ops republish 0-5 " + tp.name + " resolved",
	}
	require.Equal(t, want, q.story(""))
	require.Equal(t, []string{want[0], want[3], want[4]}, q.story("0-0"))
	q.compact()
	require.Equal(t, want, q.story(""))
	require.Equal(t, 6, q.prune())
	q.compact()
	require.Equal(t, want, q.story(""))

	newest, err := q.History(q.ctx(), dlq.HistoryQuery{Limit: 1})
	require.NoError(t, err)
	require.Len(t, newest, 1)
	require.Equal(t, dlq.ActionRepublish, newest[0].Kind)
	require.WithinDuration(t, time.Now(), newest[0].At, time.Hour)
	require.ErrorContains(t, second(q.History(q.ctx(), dlq.HistoryQuery{Entry: "0-6"})), "unknown ID 0-6")
}

func TestNothingIsDoneThatTheHistoryCannotHold(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	q, h := tp.queue(), declining()
	q.fill(1, 1)
	q.state.create(1, "cleanup.policy=compact")
	require.ErrorContains(t, second(q.IgnoreWith(q.ctx(), everything, dlq.IgnoreOptions{Reason: strings.Repeat("x", 501)})), "invalid Reason: it has 501 bytes")

	allow := q.state.refuseWrites()
	require.Error(t, second(q.Process(q.ctx(), everything, dlq.ProcessOptions{Handler: h.handle})))
	require.Error(t, second(q.Process(q.ctx(), everything, dlq.ProcessOptions{ToSource: true})))
	require.Empty(t, h.successes())
	require.Empty(t, tp.records())
	allow()

	tp.refuseWrites()
	require.Error(t, second(q.Process(q.ctx(), everything, dlq.ProcessOptions{ToSource: true, By: "ops"})))
	require.Equal(t, []string{"ops republish 0-0 " + tp.name + " unfinished"}, q.story(""))
}

// The samples stand for what released versions have stored. Add to them; never change them.
func TestPruneDeletesOnlyOldHistoryOfPrunedEntries(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.fill(3, 1)
	q.state.create(1, "cleanup.policy=compact")
	for call, entries := range []string{`{"id":"0-0"}`, `{"id":"0-1"},{"id":"0-2"}`} {
		q.state.put(fmt.Sprintf("history/%s/CALL%d/1", q.letters.id(), call),
			`{"version":1,"at":"2020-03-01T13:00:00Z","by":"then","reason":"why","how":"handled","entries":[`+entries+`]}`)
	}
	q.state.put("history/"+q.letters.id()+"/DAMAGED/1", "junk")
	_, err := q.IgnoreWith(q.ctx(), named("0-0", "0-1"), dlq.IgnoreOptions{By: "now"})
	require.NoError(t, err)
	require.Equal(t, 2, q.prune())
	require.Equal(t, []string{"then handle 0-1 overtaken why", "then handle 0-2 unfinished why", "now ignore 0-0 resolved", "now ignore 0-1 resolved"}, q.story(""))
}

func TestHistoryOfManyEntriesIsOneAction(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.fill(2500, 1)
	q.command(0, "ignore", "--all", "--yes", "--reason", "load test\x1b[2J")
	require.Regexp(t, `^WHEN .*\n\S+Z +\S+ +ignore +0-0,0-1,0-2,0-3,0-4 and 2495 more +2500 resolved\n  reason: load test\\x1b\[2J\n$`, q.command(0, "history"))
	require.Less(t, len(q.state.records())-len(q.facts()), 20, "the history has a record for many entries")
	// The first release reads only the keys that have an ID in second place.
	require.Regexp(t, `^history/`+q.letters.id()+`/\w+/1$`, string(q.state.records()[0].Key))
}

func TestCommandShowsAnEntrysHistory(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	q.fill(2, 1)
	require.Contains(t, q.command(0, "history"), "No action on "+q.letters.name+" is recorded")
	q.serve(tp.config(plain), declining("0/0").handle)
	q.command(1, "process", "0-0", "--wait", "--by", "ops", "--reason", "a typo", "--payload-file", tempFile(t, "mended"))
	q.command(0, "ignore", "--all", "--yes", "--by", "support")
	require.Regexp(t, `\n\S+Z +support +ignore +0-0 +resolved\n\S+Z +ops +edit and replay +0-0 +failed\n  reason: a typo\n  0-0 failed: card declined\n$`, q.command(0, "history", "0-0"))
	require.Contains(t, q.command(0, "history", "--limit", "1"), "There are older ones")
	require.Contains(t, q.command(1, "history", "0-0", "0-1"), "takes one ID")

	var actions []struct {
		Action, By string
		Outcomes   []struct{ ID, State string }
	}
	require.NoError(t, json.Unmarshal([]byte(q.command(0, "history", "0-1", "--json")), &actions))
	require.Equal(t, "[{ignore support [{0-1 resolved}]}]", fmt.Sprint(actions))
}

func TestActionThatEndedEarlyDoesNotTakeALaterOnesOutcome(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	q, closed := tp.queue(), tp.sibling(".closed")
	q.fill(3, 1)
	closed.create(1)
	closed.refuseWrites()
	require.Error(t, second(q.Process(q.ctx(), named("0-0"), dlq.ProcessOptions{By: "ann", ToTopic: closed.name})))
	q.process(named("0-0"), dlq.ProcessOptions{By: "bo", ToSource: true})

	for _, id := range []dlq.ID{"0-1", "0-2"} {
		ctx, interrupt := context.WithCancel(q.ctx())
		require.ErrorIs(t, second(q.Process(ctx, named(id), dlq.ProcessOptions{By: "ann", Handler: func(*message.Message) error {
			interrupt()
			return ctx.Err()
		}})), context.Canceled)
	}
	q.process(named("0-1"), dlq.ProcessOptions{By: "bo", Handler: declining().handle})
	q.serve(tp.config(plain), declining("0/2").handle)
	q.process(named("0-2"), dlq.ProcessOptions{By: "bo", Wait: true})

	require.Equal(t, []string{
		"ann republish 0-0 " + closed.name + " unfinished", "bo republish 0-0 " + tp.name + " resolved",
		"ann handle 0-1 unfinished", "ann handle 0-2 unfinished", "bo handle 0-1 resolved", "bo replay 0-2 failed card declined",
	}, q.story(""))
}

func TestQueuedReplayDoesNotTakeTheFailureOfAnotherRun(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	q.fill(1, 1)
	q.state.create(1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0")
	service := q.serve(tp.config(plain), declining("0/0").handle)
	q.process(everything, dlq.ProcessOptions{By: "ops", Wait: true})
	require.NoError(t, service.Close())
	q.process(everything, dlq.ProcessOptions{By: "ops"})
	for _, failure := range []string{"no database", "no network"} {
		q.process(everything, dlq.ProcessOptions{By: "job", Handler: func(*message.Message) error { return errors.New(failure) }})
	}
	want := []string{"ops replay 0-0 failed card declined", "ops replay 0-0 queued", "job handle 0-0 failed no database", "job handle 0-0 failed no network"}
	require.Equal(t, want, q.story(""))

	q.serve(tp.config(plain), declining().handle)
	q.awaitEntries(0)
	want[1] = "ops replay 0-0 resolved"
	require.Equal(t, want, q.story(""))
	q.compact()
	require.Equal(t, want, q.story(""))
}

func TestEditThatWasNeverRequestedDoesNotTakeAScheduledReplaysSuccess(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue(retrying(time.Millisecond))
	q.letters.create(1)
	q.letters.send(q.letter(0, 0, nil, "millrace-dlq-retry-schedule", "1"))
	q.state.create(1, "cleanup.policy=compact")
	q.state.put("history/"+q.letters.id()+"/CRASHED/1", `{"version":1,"at":"2026-03-01T13:00:00Z","by":"ops","how":"replayed","entries":[{"id":"0-0","edited":true}]}`)
	q.serve(tp.config(plain), declining().handle)
	q.awaitEntries(0)
	require.Equal(t, []string{"ops replay 0-0 edited overtaken"}, q.story(""))
}

func TestReplayWhoseHistoryIsWrittenSlowlyDoesNotReplaceANewerEdit(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	q := tp.queue()
	q.fill(1, 1)
	q.state.create(1, "cleanup.policy=compact")
	writing, edited, results := make(chan struct{}), make(chan struct{}), make(chan dlq.Result, 1)
	var begun atomic.Bool
	tp.fake.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		if begun.Swap(true) {
			return nil, nil, false
		}
		close(writing)
		tp.fake.SleepControl(func() {
			select {
			case <-edited:
				time.Sleep(300 * time.Millisecond) // Process trusts its view of the state for 250 ms.
			case <-t.Context().Done():
			}
		})
		return nil, nil, false
	})
	go func() {
		result, err := q.Process(t.Context(), everything, dlq.ProcessOptions{By: "ann"})
		assert.NoError(t, err)
		results <- result
	}()

	await(t, "the history is being written", writing)
	tp.queue().process(everything, dlq.ProcessOptions{By: "bo", Edit: func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
		e.Record.Value = []byte("mended")
		return e.Record, nil
	}})
	close(edited)
	require.Zero(t, await(t, "the slow call returns", results))

	payloads := make(chan string, 1)
	q.serve(tp.config(plain), func(msg *message.Message) error {
		payloads <- string(msg.Payload)
		return nil
	})
	require.Equal(t, "mended", await(t, "the entry is replayed", payloads))
}

func TestHistoryDoesNotCallAnEntryResolvedThatRetentionHasDeleted(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.fill(3, 1)
	q.state.create(1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0")
	q.process(named("0-0"), dlq.ProcessOptions{By: "ops"})
	q.process(named("0-1", "0-2"), dlq.ProcessOptions{By: "job", Handler: declining("0/1").handle})
	require.NoError(t, q.source.admin.DeleteRecords(q.letters.name, map[int32]int64{0: 2}))

	want := []string{"ops replay 0-0 gone", "job handle 0-1 failed card declined", "job handle 0-2 resolved"}
	require.Equal(t, want, q.story(""))
	require.Equal(t, 1, q.prune())
	q.compact()
	require.Equal(t, want, q.story(""))
	require.Equal(t, want[1:2], q.story("0-1"))
}
