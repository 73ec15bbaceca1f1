package main

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace"
)

// workload is a topic, a handler, and those who are measured on them.
type workload struct {
	name, title string
	contenders  []contender // the first is the one that the ratios are to

	partitions, records, size int
	keys                      int
	skewed                    bool
	pace                      int  // records a second, written during the pass; 0: a backlog
	perCall                   int  // records a call, if the contenders publish
	relays                    bool // the contenders publish what they consume, to a second topic

	handler handler
	limit   time.Duration // a pass ends after this, or at the last record
}

// contender runs until ctx ends, and tells the pass of each message.
type contender struct {
	name string
	run  func(ctx context.Context, p *pass) error
}

func workloads() []workload {
	var (
		peer      = contender{"watermill-kafka", throughRouter(watermillKafka)}
		serial    = contender{"Default", throughRouter(model(millrace.Default, 0))}
		partition = contender{"PartitionConcurrent", throughRouter(model(millrace.PartitionConcurrent, 0))}
		batched   = contender{"Batch", throughRouter(model(millrace.Batch, 0))}
		batches   = contender{"batch handler", batchHandler(millrace.Batch, false)}
		byKey     = contender{"batches by key", batchHandler(millrace.KeyConcurrent, false)}
		direct    = contender{"Consume, PartitionConcurrent", consuming(millrace.PartitionConcurrent, 0)}
		snapshot  = contender{"Snapshot", readSnapshot}
		raw       = []contender{{rawSaramaName, rawSarama}, {"raw franz-go", rawFranz}}
		channels  = []contender{
			{"watermill-kafka, channel", fromChannel(watermillKafka)},
			{"PartitionConcurrent, channel", fromChannel(model(millrace.PartitionConcurrent, 0))},
		}
	)
	publishers := []contender{
		{peer.name, publishing(peerPublisher)}, {"Publish", publishing(publisher)},
		{rawSaramaName, publishing(saramaProducer)}, {"raw franz-go", publishing(franzProducer)},
	}
	keyed := func(inFlight int) contender {
		return contender{"KeyConcurrent " + grouped(float64(inFlight)), throughRouter(model(millrace.KeyConcurrent, inFlight))}
	}
	unordered := func(inFlight int) contender {
		return contender{"Unordered " + grouped(float64(inFlight)), throughRouter(model(millrace.Unordered, inFlight))}
	}
	keyedDirect := func(inFlight int) contender {
		return contender{"Consume, KeyConcurrent " + grouped(float64(inFlight)), consuming(millrace.KeyConcurrent, inFlight)}
	}
	with := func(first ...contender) []contender { return slices.Concat([]contender{peer}, first, raw) }
	const second, ms = time.Second, time.Millisecond

	return []workload{{
		name: "empty", title: "an empty handler, 8 partitions",
		partitions: 8, records: 1_600_000, size: 100, keys: 100_000, limit: 2 * second,
		contenders: slices.Concat(with(serial, partition, batched, keyed(64), keyed(1000), unordered(64), direct, keyedDirect(64),
			batches, contender{"batch handler, PerPartition", batchHandler(millrace.Batch, true)}, byKey, snapshot), channels),
	}, {
		name: "empty-1", title: "an empty handler, 1 partition",
		partitions: 1, records: 800_000, size: 100, keys: 100_000, limit: second,
		contenders: with(partition, keyed(64), batches, snapshot),
	}, {
		name: "empty-256", title: "an empty handler, 256 partitions",
		partitions: 256, records: 1_600_000, size: 100, keys: 100_000, limit: 3 * second,
		contenders: with(partition, keyed(64), batches, snapshot),
	}, {
		name: "large", title: "an empty handler, records of 100 kB",
		partitions: 8, records: 6000, size: 100_000, keys: 100_000, limit: second,
		contenders: with(serial, partition, batched, keyed(64), unordered(64), direct, batches, snapshot),
	}, {
		name: "10ms", title: "a handler of 10 ms, 8 partitions",
		partitions: 8, records: 400_000, size: 100, keys: 100_000, limit: 2 * second, handler: handler{sleep: 10 * ms},
		contenders: with(serial, partition, batched, keyed(256), keyed(1000), keyed(2000), keyed(10_000), unordered(1000),
			keyedDirect(1000), keyedDirect(10_000), batches, byKey),
	}, {
		name: "10ms-1", title: "a handler of 10 ms, 1 partition",
		partitions: 1, records: 400_000, size: 100, keys: 100_000, limit: 2 * second, handler: handler{sleep: 10 * ms},
		contenders: []contender{peer, keyed(256), keyed(1000), keyed(10_000)},
	}, {
		name: "skewed", title: "a handler of 10 ms, skewed keys",
		partitions: 8, records: 10_000, size: 100, keys: 100_000, skewed: true, limit: 3 * second, handler: handler{sleep: 10 * ms},
		contenders: []contender{peer, keyed(1000), unordered(1000), byKey},
	}, {
		name: "failing", title: "an empty handler that fails once for 1% of the messages",
		partitions: 8, records: 400_000, size: 100, keys: 100_000, limit: 2 * second, handler: handler{failOneIn: 100},
		contenders: []contender{peer, serial, partition, batched, keyed(64), unordered(64), batches, byKey},
	}, {
		name: "parallel-consumer", title: "Parallel Consumer's workload",
		partitions: 1, records: 10_000, size: 100, keys: 1000, limit: 4 * second, handler: handler{sleep: 5 * ms, uniform: true},
		contenders: []contender{peer, partition, keyed(16), unordered(16)},
	}, {
		name: "quiet", title: "latency at 200 messages a second",
		partitions: 8, records: 400, size: 100, keys: 100_000, pace: 200, limit: 10 * second,
		contenders: with(partition, keyed(64), direct, batches),
	}, {
		name: "busy", title: "latency at 20,000 messages a second",
		partitions: 8, records: 30_000, size: 100, keys: 100_000, pace: 20_000, limit: 10 * second,
		contenders: with(partition, keyed(64), batches),
	}, {
		name: "publish", title: "publishing 1,000 messages a call",
		partitions: 8, records: 1_000_000, size: 100, perCall: 1000, limit: second,
		contenders: slices.Clone(publishers),
	}, {
		name: "publish-large", title: "publishing 100 messages of 100 kB a call",
		partitions: 8, records: 2000, size: 100_000, perCall: 100, limit: second,
		contenders: slices.Clone(publishers),
	}, relayWorkload()}
}
