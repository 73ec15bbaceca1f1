package millrace

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/source"
)

// timeline runs a subscription's two partitions on a fake clock, and notes its calls to the millisecond.
type timeline struct {
	began time.Time
	push  [2]func(*sarama.ConsumerMessage)
	next  [2]int64

	mu    sync.Mutex
	calls []string
}

func (tl *timeline) note(format string, values ...any) {
	tl.mu.Lock()
	defer tl.mu.Unlock()
	tl.calls = append(tl.calls, fmt.Sprintf("%d: ", time.Since(tl.began).Milliseconds())+fmt.Sprintf(format, values...))
}

// at adds n records of 10 bytes at a time in milliseconds, one by one.
func (tl *timeline) at(millis, partition, n int) {
	time.Sleep(time.Until(tl.began.Add(time.Duration(millis) * time.Millisecond)))
	for range n {
		tl.push[partition](&sarama.ConsumerMessage{Partition: int32(partition), Offset: tl.next[partition], Value: make([]byte, 10)})
		tl.next[partition]++
		synctest.Wait()
	}
}

// A handler takes work, and so does an idle call.
type timing struct {
	config SubscriberConfig
	single bool // a handler of single messages
	work   time.Duration
	script func(*timeline)
	want   []string
}

func (c timing) run(t *testing.T) {
	tl := &timeline{began: time.Now()}
	if c.single {
		c.config.OnIdle = func(_ context.Context, _ string, partition int32) {
			tl.note("idle %d", partition)
			time.Sleep(c.work)
		}
	} else {
		c.config.ConsumerModel = Batch
	}
	c.config.setDefaults()
	ctx, stop := context.WithCancel(t.Context())
	output, to := deliver.NewOutput(), receiver{whole: !c.single}
	subscriber := &Subscriber{config: c.config}
	consumer := subscriber.newConsumer(deliver.NewSubscription(ctx, c.config.deliverConfig("", to), output), to, watermill.NopLogger{})

	var claims, handlers sync.WaitGroup
	for partition := range tl.push {
		var owned *source.Claim
		owned, tl.push[partition] = source.Detached(ctx, int32(partition))
		claims.Go(func() { consumer.consume(owned) })
	}
	batchHandler := BatchHandlerFunc(func(ctx context.Context, msgs []*message.Message) error {
		if partition, ok := MessagePartitionFromCtx(ctx); ok {
			tl.note("%d of %d", len(msgs), partition)
		} else {
			tl.note("%d", len(msgs))
		}
		time.Sleep(c.work)
		return nil
	})
	handlers.Go(func() {
		for msg := range output.Messages() {
			handlers.Go(func() {
				defer msg.Ack()
				if c.single {
					tl.note("message")
					time.Sleep(c.work)
				} else {
					require.NoError(t, batchHandler.open(msg))
				}
			})
		}
	})

	synctest.Wait()
	c.script(tl)
	stop()
	claims.Wait()
	output.Close()
	handlers.Wait()
	require.ElementsMatch(t, c.want, tl.calls)
}

func TestTimingOfBatchesAndIdleCalls(t *testing.T) {
	const ms = time.Millisecond
	batches := func(batch BatchConsumerConfig, idle time.Duration) SubscriberConfig {
		return SubscriberConfig{BatchConsumerConfig: &batch, IdleInterval: idle}
	}
	cases := map[string]timing{
		"the wait runs from the first record, and nothing is empty without IdleInterval": {
			config: batches(BatchConsumerConfig{MaxWaitTime: 100 * ms}, 0),
			script: func(tl *timeline) { tl.at(500, 0, 1); tl.at(590, 1, 2); tl.at(610, 0, 1); tl.at(60_000, 0, 0) },
			want:   []string{"600: 3", "710: 1"},
		},
		"the count comes first": {
			config: batches(BatchConsumerConfig{MaxWaitTime: 100 * ms, MaxBatchSize: 3}, 0),
			script: func(tl *timeline) { tl.at(10, 0, 4); tl.at(1000, 0, 0) },
			want:   []string{"10: 3", "110: 1"},
		},
		"the bytes come first": {
			config: batches(BatchConsumerConfig{MaxWaitTime: 100 * ms, MaxBatchBytes: 25}, 0),
			script: func(tl *timeline) { tl.at(10, 0, 2); tl.at(20, 1, 1); tl.at(1000, 0, 0) },
			want:   []string{"20: 2", "120: 1"},
		},
		"with no wait it takes what has arrived, which under a backlog is a full batch": {
			config: batches(BatchConsumerConfig{MaxBatchSize: 5}, 0), work: 50 * ms,
			script: func(tl *timeline) { tl.at(10, 0, 1); tl.at(20, 1, 7); tl.at(1000, 0, 0) },
			want:   []string{"10: 1", "60: 5", "110: 2"},
		},
		"idle calls have a clock of their own, which runs from the end of the last call": {
			config: batches(BatchConsumerConfig{}, 100*ms), work: 10 * ms,
			script: func(tl *timeline) { tl.at(250, 0, 1); tl.at(400, 0, 0) },
			want:   []string{"100: 0", "210: 0", "250: 1", "360: 0"},
		},
		"no idle call comes while a batch gathers": {
			config: batches(BatchConsumerConfig{MaxWaitTime: 100 * ms}, 100*ms),
			script: func(tl *timeline) { tl.at(190, 0, 1); tl.at(400, 0, 0) },
			want:   []string{"100: 0", "290: 1", "390: 0"},
		},
		"each partition has its own clocks": {
			config: batches(BatchConsumerConfig{PerPartition: true, MaxWaitTime: 30 * ms}, 100*ms),
			script: func(tl *timeline) { tl.at(20, 1, 2); tl.at(190, 0, 0) },
			want:   []string{"50: 2 of 1", "100: 0 of 0", "150: 0 of 1"},
		},
		"under Default an idle call waits for its turn": {
			config: SubscriberConfig{IdleInterval: 100 * ms}, single: true, work: 30 * ms,
			script: func(tl *timeline) { tl.at(90, 0, 1); tl.at(200, 0, 0) },
			want:   []string{"90: message", "120: idle 1"},
		},
	}
	for _, model := range []ConsumerModel{PartitionConcurrent, Batch, KeyConcurrent, Unordered} {
		cases["OnIdle never runs beside its partition under "+model.String()] = timing{
			config: SubscriberConfig{ConsumerModel: model, IdleInterval: 100 * ms}, single: true, work: 150 * ms,
			script: func(tl *timeline) { tl.at(110, 0, 1); tl.at(590, 0, 0) },
			want:   []string{"100: idle 0", "100: idle 1", "250: message", "350: idle 1", "500: idle 0"},
		}
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { synctest.Test(t, c.run) })
	}
}
