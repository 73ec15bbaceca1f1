package tests

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace"
)

// relay is a Router whose handler sleeps and returns one message, which has its input's key and the time of its return.
type relay struct {
	in, out      *topic
	work         time.Duration
	rate         float64                     // zero for no limit
	transactions *millrace.TransactionConfig // nil for an ordinary Publisher
}

func (r relay) start(handled *atomic.Int64) (stop func()) {
	t := r.in.t
	config := r.in.defaults(millrace.KeyConcurrent)
	config.ConsumerGroup, config.MaxInFlight, config.MaxRate, config.Transactions = uniqueName(), 1000, r.rate, r.transactions
	sub, err := millrace.NewSubscriber(config, nil)
	require.NoError(t, err)
	var handle message.HandlerFunc = func(msg *message.Message) ([]*message.Message, error) {
		time.Sleep(r.work)
		output := message.NewMessage(msg.UUID, binary.BigEndian.AppendUint64(make([]byte, 92, 100), uint64(time.Now().UnixNano())))
		key, _ := millrace.MessageKeyFromCtx(msg.Context())
		millrace.SetKey(output, key)
		handled.Add(1)
		return []*message.Message{output}, nil
	}
	router := runRouter(t, func(router *message.Router) {
		if r.transactions != nil {
			millrace.AddTransactionalHandler(router, "relay", r.in.name, sub, r.out.name, handle)
		} else {
			router.AddHandler("relay", r.in.name, sub, r.out.name, r.out.publisher(), handle)
		}
	})
	return func() { require.NoError(t, errors.Join(router.Close(), sub.Close())) }
}

// speed returns the messages a second over two seconds.
func (r relay) speed() float64 {
	var handled atomic.Int64
	stop := r.start(&handled)
	until(r.in.t, "the relay is under way", func() bool { return handled.Load() > 10 })
	began, before := time.Now(), handled.Load()
	time.Sleep(2 * time.Second)
	speed := float64(handled.Load()-before) / time.Since(began).Seconds()
	stop()
	require.Less(r.in.t, int(handled.Load()), r.in.total(), "the backlog has run out")
	return speed
}

func newRelay(b *testing.B, partitions, records int, key func(n int) string, work time.Duration) relay {
	in := newTopic(b, partitions)
	out := in.sibling(".out")
	out.create(partitions)
	in.publishKeyed(records/partitions, key)
	return relay{in: in, out: out, work: work}
}

// reportRatio runs two relays in turn, and reports the medians.
func reportRatio(b *testing.B, own, peer relay, peerName string) {
	var speeds, ratios []float64
	for b.Loop() {
		peerSpeed, speed := peer.speed(), own.speed()
		speeds, ratios = append(speeds, speed), append(ratios, speed/peerSpeed)
	}
	slices.Sort(speeds)
	slices.Sort(ratios)
	b.ReportMetric(speeds[len(speeds)/2], "msgs/s")
	b.ReportMetric(ratios[len(ratios)/2], "to-"+peerName)
}

func BenchmarkTransactionalRelay(b *testing.B) {
	peer := newRelay(b, 8, 400_000, strconv.Itoa, 10*time.Millisecond)
	own := peer
	own.transactions = &millrace.TransactionConfig{}
	reportRatio(b, own, peer, "plain")
}

func BenchmarkTransactionalHotKey(b *testing.B) {
	peer := newRelay(b, 1, 10_000, func(int) string { return "hot" }, time.Millisecond)
	own := peer
	own.transactions = &millrace.TransactionConfig{}
	b.Run("plain", func(b *testing.B) { reportRatio(b, own, peer, "plain") })
	peer.transactions, own.transactions = own.transactions, &millrace.TransactionConfig{Interval: time.Second}
	b.Run("interval", func(b *testing.B) { reportRatio(b, own, peer, "a-tenth-of-the-interval") })
}

// BenchmarkTransactionalLatency measures from a handler's return until another client has read its output committed.
func BenchmarkTransactionalLatency(b *testing.B) {
	for _, rate := range []float64{200, 20_000} {
		b.Run(strconv.Itoa(int(rate)), func(b *testing.B) {
			const seconds, warmUp = 4, 1
			r := newRelay(b, 8, 8+int(rate)*2*seconds, strconv.Itoa, 0)
			r.transactions = &millrace.TransactionConfig{}
			var p99s []float64
			for b.Loop() {
				delays := r.delays(rate, int(rate)*seconds)[int(rate)*warmUp:]
				slices.Sort(delays)
				p99s = append(p99s, float64(delays[len(delays)*99/100])/float64(time.Millisecond))
			}
			slices.Sort(p99s)
			b.ReportMetric(p99s[len(p99s)/2], "p99-ms")
		})
	}
}

// delays runs the relay at a rate, and returns how long each of its first n outputs took to be seen.
func (r relay) delays(rate float64, n int) (delays []time.Duration) {
	t := r.in.t
	r.out = r.in.missingTopic()
	r.out.create(r.in.partitions)
	reader, err := kgo.NewClient(kgo.SeedBrokers(r.in.brokers...), kgo.ConsumeTopics(r.out.name), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	require.NoError(t, err)
	defer reader.Close()
	r.rate = rate
	stop := r.start(new(atomic.Int64))
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for len(delays) < n {
		fetches := reader.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		now := time.Now()
		fetches.EachRecord(func(record *kgo.Record) {
			delays = append(delays, now.Sub(time.Unix(0, int64(binary.BigEndian.Uint64(record.Value[92:])))))
		})
	}
	return delays
}
