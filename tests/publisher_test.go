package tests

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

func (tp *topic) publisher() *millrace.Publisher {
	tp.t.Helper()
	pub, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: tp.brokers}, nil)
	require.NoError(tp.t, err)
	tp.t.Cleanup(func() { require.NoError(tp.t, pub.Close()) })
	return pub
}

func (tp *topic) requireEnds(want millrace.PartitionOffset) {
	tp.t.Helper()
	sub, _ := newSubscriber(tp.t, tp.config(plain))
	ends, err := sub.PartitionOffset(tp.name)
	require.NoError(tp.t, err)
	require.Equal(tp.t, want, ends)
}

func TestPublishStopsAtAMessageThatFailsAndNamesIt(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	pub := tp.publisher()
	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	good := message.NewMessageWithContext(cancelled, "good", nil)
	reserved := message.NewMessage("reserved", nil)
	reserved.Metadata.Set(millrace.UUIDHeaderKey, "x")

	require.ErrorContains(t, pub.Publish(tp.name, good, reserved, good), `"reserved"`)
	require.ErrorContains(t, pub.Publish(tp.name, good, message.NewMessage("huge", make([]byte, 2<<20)), good), `"huge"`)
	require.ErrorContains(t, pub.Publish(tp.name, good, nil, good), "index 1")
	tp.requireEnds(millrace.PartitionOffset{0: 3})
}

func TestPublishBesideCloseIsWrittenOrFails(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	pub := tp.publisher()

	var written atomic.Int64
	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() {
			for i := range 10_000 {
				if err := pub.Publish(tp.name, message.NewMessage(strconv.Itoa(i), nil)); err != nil {
					assert.ErrorContains(t, err, "publisher closed")
					return
				}
				written.Add(1)
			}
		})
	}
	until(t, "some are written", func() bool { return written.Load() > 50 })
	for range 3 {
		callers.Go(func() { assert.NoError(t, pub.Close()) })
	}
	callers.Wait()
	tp.requireEnds(millrace.PartitionOffset{0: written.Load()})
}
