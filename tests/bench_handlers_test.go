package tests

import (
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/internal/cpu"
)

// BenchmarkManyIdleHandlers gives one Subscriber, with its library's defaults, 200 handlers on a topic each.
// On kfake the result includes the broker's work, since that runs in this process.
func BenchmarkManyIdleHandlers(b *testing.B) {
	f := newFamily(b)
	topics := f.addMany(200)
	measure := func(b *testing.B, sub message.Subscriber, w *wire) {
		var l ledgers
		runRouter(b, func(router *message.Router) {
			for _, tp := range topics {
				router.AddConsumerHandler(tp.name, tp.name, sub, func(msg *message.Message) error {
					l.of(tp.name).record(msg)
					return nil
				})
			}
		})
		for _, tp := range topics {
			until(b, "each handler has had its message", func() bool { return l.of(tp.name).count() > 0 })
		}
		const period = 5 * time.Second
		time.Sleep(period) // for the last rebalance and the first commit
		medians(b, func() map[string]float64 {
			before := cpu.Time()
			time.Sleep(period)
			return map[string]float64{"%-of-a-core": 100 * float64(cpu.Time()-before) / float64(period), "sockets": float64(w.sockets())}
		})
	}

	b.Run("millrace", func(b *testing.B) {
		config := topics[0].defaults(millrace.PartitionConcurrent)
		config.OverwriteSaramaConfig = millrace.DefaultSaramaSubscriberConfig()
		w := tap(&config)
		sub, err := millrace.NewSubscriber(config, nil)
		require.NoError(b, err)
		measure(b, sub, w)
	})
	b.Run("watermill-kafka", func(b *testing.B) {
		config := kafka.DefaultSaramaSubscriberConfig()
		config.Consumer.Offsets.Initial = sarama.OffsetOldest
		w := tapSarama(config)
		sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{
			Brokers: f.brokers, ConsumerGroup: uniqueName(), OverwriteSaramaConfig: config, Unmarshaler: kafka.DefaultMarshaler{},
		}, nil)
		require.NoError(b, err)
		measure(b, sub, w)
	})
}
