package tests

import (
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// BenchmarkSnapshot reads a whole topic beside raw sarama, which has a goroutine
// per partition and unmarshals nothing. Both are timed from their first record, and
// also from their opening: by the first record they have decoded much of the smaller topic.
func BenchmarkSnapshot(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			tp := backlog(b, n)
			medians(b, func() map[string]float64 {
				peerRate, peerWhole := readRaw(b, tp, n)
				runtime.GC()
				var first, last time.Time
				opened := time.Now()
				readSnapshotOf(b, tp, n, func(i int) {
					switch i {
					case 0:
						first = time.Now()
					case n - 1:
						last = time.Now()
					}
				})
				rate, whole := float64(n)/last.Sub(first).Seconds(), float64(n)/last.Sub(opened).Seconds()

				// A pass of its own, since weighing the heap stops it.
				before, peak := liveHeap(), 0
				readSnapshotOf(b, tp, n, func(i int) {
					if i%(n/50) == 0 {
						peak = max(peak, liveHeap()-before)
					}
				})
				return map[string]float64{"x-peer": rate / peerRate, "x-peer-from-opening": whole / peerWhole, "msg/s": rate, "peak-live-MB": float64(peak) / megabyte}
			})
		})
	}

	b.Run("empty", func(b *testing.B) {
		tp := newTopic(b, 8)
		medians(b, func() map[string]float64 {
			began := time.Now()
			require.Empty(b, tp.readSnapshot(tp.config(plain), 0))
			return map[string]float64{"ms": time.Since(began).Seconds() * 1000}
		})
	})
}

func readSnapshotOf(b *testing.B, tp *topic, n int, each func(i int)) {
	snapshot := tp.snapshot(millrace.SubscriberConfig{Brokers: tp.brokers}, millrace.SnapshotOptions{})
	i := 0
	for _, err := range snapshot.Messages() {
		if err != nil {
			b.Fatal(err)
		}
		each(i)
		i++
	}
	require.Equal(b, n, i)
	require.NoError(b, snapshot.Close())
}

// readRaw returns the records a second from the first, and from the opening.
func readRaw(b *testing.B, tp *topic, n int) (rate, fromOpening float64) {
	runtime.GC()
	opened := time.Now()
	consumer, err := sarama.NewConsumer(tp.brokers, nil)
	require.NoError(b, err)
	defer func() { require.NoError(b, consumer.Close()) }()

	first := sync.OnceValue(time.Now)
	var readers sync.WaitGroup
	for partition := range int32(tp.partitions) {
		pc, err := consumer.ConsumePartition(tp.name, partition, sarama.OffsetOldest)
		require.NoError(b, err)
		defer func() { require.NoError(b, pc.Close()) }()
		readers.Go(func() {
			<-pc.Messages()
			first()
			for range n/tp.partitions - 1 {
				<-pc.Messages()
			}
		})
	}
	readers.Wait()
	return float64(n) / time.Since(first()).Seconds(), float64(n) / time.Since(opened).Seconds()
}
