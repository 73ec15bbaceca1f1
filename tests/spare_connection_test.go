package tests

import (
	"errors"
	"maps"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// newTopicOfOneBroker returns a topic whose partitions all have the same leader.
func newTopicOfOneBroker(t *testing.T, partitions int) *topic {
	tp := newFakeTopic(t, partitions)
	for partition := range int32(partitions) {
		require.NoError(t, tp.fake.MoveTopicPartition(tp.name, partition, 0))
	}
	return tp
}

func (w *wire) connections() map[*wireConn]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.open)
}

func TestBacklogIsFetchedOverASecondConnectionUntilItIsOver(t *testing.T) {
	t.Parallel()
	tp := newTopicOfOneBroker(t, 4)
	tp.publish(1)
	config := tp.config(setup{model: plain.model, membership: groupless})
	wire := tap(&config)
	var l ledger
	m := tp.subscribe(config)
	held := m.takeExactly(4)
	before := wire.connections()

	tp.publishSized(40, 100_000)
	for _, msg := range held {
		l.ack(msg)
	}
	m.handle(l.ack)
	var second *wireConn // A count would not do: a later refresh of the metadata may connect to another broker.
	until(t, "there is a second connection", func() bool {
		for c := range wire.connections() {
			if !before[c] {
				second = c
			}
		}
		return second != nil
	})
	l.await(tp, tp.total())
	until(t, "the second connection is closed", func() bool { return !wire.connections()[second] })
	tp.publish(1)
	l.requireEachOnceInOrder(tp)
	require.NotNil(t, config.OverwriteSaramaConfig.MetricRegistry.Get("incoming-byte-rate"), "sarama's totals outlast it")
}

func TestBacklogIsReadQuietlyIfTheSecondConnectionIsRefused(t *testing.T) {
	t.Parallel()
	tp := newTopicOfOneBroker(t, 4)
	tp.publish(1)
	config := tp.config(setup{model: plain.model, membership: groupless})
	wire := tap(&config)
	var l ledger
	m := tp.subscribe(config)
	held := m.takeExactly(4)
	wire.mu.Lock()
	wire.down = true // The open connections stay.
	wire.mu.Unlock()
	dials := wire.dialled()

	tp.publishSized(40, 100_000)
	for _, msg := range held {
		l.ack(msg)
	}
	m.handle(l.ack)
	l.requireEachOnceInOrder(tp)
	require.Greater(t, wire.dialled(), dials)
	require.Empty(t, m.logs.matching("ERROR"))
}

func TestBacklogSurvivesConnectionsThatBreak(t *testing.T) {
	t.Parallel()
	tp := newTopicOfOneBroker(t, 4)
	tp.publishSized(60, 100_000)
	var fetches atomic.Int32
	tp.fake.ControlKey(int16(kmsg.Fetch), func(kmsg.Request) (kmsg.Response, error, bool) {
		tp.fake.KeepControl()
		if fetches.Add(1)%7 != 0 {
			return nil, nil, false
		}
		return nil, errors.New("hang up"), true
	})
	var l ledger
	tp.subscribe(tp.config(plain)).handle(l.ack)
	l.requireEachOnceInOrder(tp)
}
