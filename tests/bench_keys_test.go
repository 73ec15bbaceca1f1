package tests

import (
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/internal/cpu"
)

func (tp *topic) peer() (message.Subscriber, error) {
	config := kafka.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	return kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: tp.brokers, ConsumerGroup: uniqueName(), OverwriteSaramaConfig: config, Unmarshaler: kafka.DefaultMarshaler{},
	}, nil)
}

func (tp *topic) concurrent(model millrace.ConsumerModel, inFlight int) func() (message.Subscriber, error) {
	return func() (message.Subscriber, error) {
		return millrace.NewSubscriber(millrace.SubscriberConfig{
			Brokers: tp.brokers, ConsumerGroup: uniqueName(), StartAt: millrace.StartOldest(), ConsumerModel: model, MaxInFlight: inFlight,
		}, nil)
	}
}

// keyedBacklog has 100,000 keys.
func keyedBacklog(b *testing.B, partitions int) *topic {
	tp := newTopic(b, partitions)
	tp.publishKeyed(benchRecords/partitions, func(n int) string { return strconv.Itoa(n % (100_000 / partitions)) })
	return tp
}

type waitingPass struct {
	rate         float64
	handler, cpu time.Duration // per message
}

// waitThroughRouter times n messages of a handler that sleeps, from when the first begins.
func waitThroughRouter(b *testing.B, tp *topic, newSubscriber func() (message.Subscriber, error), n int, sleep time.Duration) waitingPass {
	sub, err := newSubscriber()
	require.NoError(b, err)
	runtime.GC()
	var begun, ended, slept atomic.Int64
	type moment struct {
		at  time.Time
		cpu time.Duration
	}
	moments := make(chan moment, 2)
	router := runRouter(b, func(router *message.Router) {
		router.AddConsumerHandler("wait", tp.name, sub, func(*message.Message) error {
			began := time.Now()
			if begun.Add(1) == 1 {
				moments <- moment{began, cpu.Time()}
			}
			time.Sleep(sleep)
			if i := ended.Add(1); i <= int64(n) {
				if slept.Add(int64(time.Since(began))); i == int64(n) {
					moments <- moment{time.Now(), cpu.Time()}
				}
			}
			return nil
		})
	})
	first, last := await(b, "the first message begins", moments), await(b, "the last message ends", moments)
	require.NoError(b, router.Close())
	return waitingPass{float64(n) / last.at.Sub(first.at).Seconds(), time.Duration(slept.Load() / int64(n)), (last.cpu - first.cpu) / time.Duration(n)}
}

// BenchmarkKeys runs a handler of 10 ms through a Router, beside watermill-kafka. The ideal
// is MaxInFlight over the handler's measured time.
func BenchmarkKeys(b *testing.B) {
	const sleep = 10 * time.Millisecond
	for _, partitions := range []int{8, 1} {
		tp := keyedBacklog(b, partitions)
		for _, c := range []struct {
			model       millrace.ConsumerModel
			inFlight, n int
		}{
			{millrace.KeyConcurrent, 256, 100_000},
			{millrace.KeyConcurrent, 1000, 200_000},
			{millrace.KeyConcurrent, 10_000, 400_000},
			{millrace.Unordered, 1000, 200_000},
		} {
			b.Run(fmt.Sprintf("%d-partitions/%s/%d", partitions, c.model, c.inFlight), func(b *testing.B) {
				medians(b, func() map[string]float64 {
					peer := waitThroughRouter(b, tp, tp.peer, 60*partitions, sleep)
					ours := waitThroughRouter(b, tp, tp.concurrent(c.model, c.inFlight), c.n, sleep)
					return map[string]float64{
						"x-peer": ours.rate / peer.rate, "msg/s": ours.rate, "peer-msg/s": peer.rate,
						"of-ideal": ours.rate * ours.handler.Seconds() / float64(c.inFlight), "cpu-ns/msg": float64(ours.cpu),
					}
				})
			})
		}
	}
}

// BenchmarkKeysEmpty is BenchmarkConsume through a Router, on records with keys.
func BenchmarkKeysEmpty(b *testing.B) {
	tp := keyedBacklog(b, 8)
	for _, s := range scattering {
		for _, inFlight := range []int{64, 1000, 10_000} {
			b.Run(fmt.Sprint(s.model, "/", inFlight), func(b *testing.B) { compare(b, tp.name, readRouter, tp.peer, tp.concurrent(s.model, inFlight)) })
		}
	}
}
