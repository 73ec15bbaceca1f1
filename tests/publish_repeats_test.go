package tests

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

const cameAgain = "ERROR A message that can never be published has come again"

func TestHandlerWhoseOutputCanNeverBePublishedIsSlowedDown(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil   func(input, output *message.Message, run int)
		suffix  string // of the topic's name
		setting string
		logged  []string
	}{
		"oversized": {
			spoil:  func(_, output *message.Message, run int) { output.Payload = make([]byte, 20_000+run) },
			logged: []string{"the limit is 10000", "payload_bytes:200", "raise the topic's max.message.bytes", "Cannot publish messages"},
		},
		"oversized, with the input's context": {
			spoil: func(input, output *message.Message, _ int) {
				output.Payload = make([]byte, 20_000)
				output.SetContext(input.Context())
			},
			logged: []string{"input_partition:0", "input_offset:0"},
		},
		"cannot be marshalled": {
			spoil:  func(_, output *message.Message, _ int) { output.Metadata.Set(millrace.UUIDHeaderKey, "x") },
			logged: []string{"cannot marshal", "the Marshaler"},
		},
		"invalid topic name": {suffix: " !", spoil: func(_, _ *message.Message, _ int) {}, logged: []string{"correct the topic's name"}},
		"rejected by the broker": {
			setting: "cleanup.policy=compact",
			spoil:   func(_, output *message.Message, _ int) { millrace.SetKey(output, nil) },
			logged:  []string{"the topic's settings"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := newTopic(t, 1)
			out := in.missingTopic()
			if c.setting == "" {
				out.create(1, limitOf(10_000))
			} else {
				out.create(1, c.setting)
			}
			out.rejectAsKafkaDoes(c.suffix != "", c.setting != "")
			in.publish(1)
			config := in.config(plain)
			config.DrainTimeout = -1
			sub, _ := newSubscriber(t, config)
			pub, logs := out.publisherWith(nil)

			var runs atomic.Int64
			starts := make(chan time.Time, 5)
			runRouter(t, func(router *message.Router) {
				router.AddHandler("splitter", in.name, sub, out.name+c.suffix, pub, func(input *message.Message) ([]*message.Message, error) {
					select {
					case starts <- time.Now():
					default:
					}
					bad := withKey(watermill.NewUUID(), "k", 1)
					c.spoil(input, bad, int(runs.Add(1)))
					return []*message.Message{withKey(watermill.NewUUID(), "k", 1), bad}, nil
				})
			})
			first, fifth := await(t, "the handler runs", starts), time.Time{}
			for range 4 {
				fifth = await(t, "the handler runs again", starts)
			}
			require.GreaterOrEqual(t, fifth.Sub(first), (250+500+1000)*time.Millisecond)
			line := logs.await(cameAgain)
			for _, text := range append(c.logged, "handler_name:splitter", "input_topic:"+in.name, "topic:"+out.name, "dead-letter middleware") {
				require.Contains(t, line, text)
			}
		})
	}
}

func TestOnlyARepeatedFailurePausesAndItsContextOrCloseEndsThePause(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1, limitOf(10_000))
	pub, logs := tp.publisherWith(nil)
	for i := range 20 {
		other := message.NewMessage("other", append(make([]byte, 20_000), strconv.Itoa(i)...))
		require.ErrorIs(t, pub.Publish(tp.name, other), millrace.ErrMessageTooLarge)
	}
	require.Empty(t, logs.matching(cameAgain))

	// The pauses that are cut short would add up to minutes.
	huge := withKey("huge", "k", 20_000)
	require.ErrorIs(t, pub.Publish(tp.name, huge), millrace.ErrMessageTooLarge)
	pausing := func(ctx context.Context) <-chan error {
		before := len(logs.matching(cameAgain))
		result := inBackground(func() error { return pub.PublishContext(ctx, tp.name, huge) })
		until(t, "it pauses", func() bool { return len(logs.matching(cameAgain)) > before })
		return result
	}
	began := time.Now()
	for range 10 {
		ctx, cancel := context.WithCancel(t.Context())
		result := pausing(ctx)
		cancel()
		require.ErrorIs(t, await(t, "the call returns", result), millrace.ErrMessageTooLarge)
	}
	result := pausing(t.Context())
	require.NoError(t, pub.Publish(tp.name, withKey("good", "k", 1)))
	require.Empty(t, result, "the good message waited for the pause")
	require.NoError(t, pub.Close())
	require.ErrorIs(t, await(t, "the call returns", result), millrace.ErrMessageTooLarge)
	require.Less(t, time.Since(began), 30*time.Second, "one whole pause")
}

// rejectAsKafkaDoes makes kfake refuse an invalid name, or a record without a key on a compacted topic.
func (tp *topic) rejectAsKafkaDoes(name, record bool) {
	switch {
	case tp.fake == nil:
	case name:
		tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: tp.name + " !", Err: kerr.InvalidTopicException, Count: -1})
	case record:
		tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: tp.name, Err: kerr.InvalidRecord, Count: -1})
	}
}

func TestFailuresSideBySideLengthenThePauseOnce(t *testing.T) {
	t.Parallel()
	const calls = 20
	tp := newTopic(t, 1, limitOf(10_000))
	pub, logs := tp.publisherWith(nil)
	var running sync.WaitGroup
	for range calls {
		running.Go(func() { assert.Error(t, pub.Publish(tp.name, withKey("huge", "k", 20_000))) })
	}
	until(t, "all but the first pause", func() bool { return len(logs.matching(cameAgain)) == calls-1 })
	require.NoError(t, pub.Close())
	running.Wait()
	require.Empty(t, logs.matching("pause:30s"))
}
