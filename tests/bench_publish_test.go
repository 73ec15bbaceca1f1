package tests

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// BenchmarkPublish writes 100-byte messages to 8 partitions from one goroutine,
// beside watermill-kafka. Each iteration alternates between the two several times.
func BenchmarkPublish(b *testing.B) {
	tp := newTopic(b, 8)
	msgs := numbered(1000, 100, 0)
	for _, msg := range msgs {
		msg.UUID = watermill.NewUUID()
	}

	withAcks := func(acks sarama.RequiredAcks) *sarama.Config {
		config := millrace.DefaultSaramaSyncPublisherConfig()
		config.Producer.RequiredAcks = acks
		return config
	}
	for _, c := range []struct {
		name           string
		perCall, calls int
		peerCalls      int
		config         *sarama.Config // nil: the default, which is acks=all
		peerAcks       sarama.RequiredAcks
	}{
		{"1000-a-call", 1000, 25, 1, nil, sarama.WaitForLocal}, // each library's default
		{"1-a-call/acks=all", 1, 500, 500, nil, sarama.WaitForAll},
		{"1-a-call/acks=all/own-config", 1, 500, 500, withAcks(sarama.WaitForAll), sarama.WaitForAll},
		{"1-a-call/acks=1/own-config", 1, 500, 500, withAcks(sarama.WaitForLocal), sarama.WaitForLocal},
	} {
		b.Run(c.name, func(b *testing.B) {
			ours, _ := tp.publisherWith(func(config *millrace.PublisherConfig) { config.OverwriteSaramaConfig = c.config })
			config := kafka.DefaultSaramaSyncPublisherConfig()
			config.Producer.RequiredAcks = c.peerAcks
			theirs, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: tp.brokers, Marshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: config}, nil)
			require.NoError(b, err)
			defer func() { require.NoError(b, theirs.Close()) }()

			publish := func(pub message.Publisher, calls int) float64 {
				return perSecond(calls*c.perCall, func() {
					for range calls {
						if err := pub.Publish(tp.name, msgs[:c.perCall]...); err != nil {
							b.Fatal(err)
						}
					}
				})
			}
			medians(b, func() map[string]float64 {
				const turns = 8
				var rate, peerRate float64
				for range turns {
					peerRate += publish(theirs, c.peerCalls) / turns
					rate += publish(ours, c.calls) / turns
				}
				return map[string]float64{"x-peer": rate / peerRate, "msg/s": rate, "peer-msg/s": peerRate}
			})
		})
	}
}
