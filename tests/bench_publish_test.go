package tests

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// BenchmarkPublishOne publishes one message a call, beside watermill-kafka at the same acks. The two differ
// by less than the machine drifts in a second, so they take turns of 30 calls, and the median turns are compared.
func BenchmarkPublishOne(b *testing.B) {
	tp := newTopic(b, 8)
	msg := message.NewMessage(watermill.NewUUID(), make([]byte, 100))
	for _, c := range []struct {
		name                string
		acks                sarama.RequiredAcks
		given, isIdempotent bool // the peer's config is given to both; it is idempotent, as Millrace would make it
	}{
		{"acks=all/default-config", sarama.WaitForAll, false, false},
		{"acks=all/same-config", sarama.WaitForAll, true, false},
		{"acks=all/same-idempotent-config", sarama.WaitForAll, true, true},
		{"acks=1/same-config", sarama.WaitForLocal, true, false},
	} {
		b.Run(c.name, func(b *testing.B) {
			config := func() *sarama.Config {
				config := kafka.DefaultSaramaSyncPublisherConfig()
				if config.Producer.RequiredAcks = c.acks; c.isIdempotent {
					config.Producer.Idempotent, config.Net.MaxOpenRequests = true, 1
				}
				return config
			}
			ours, _ := tp.publisherWith(func(own *millrace.PublisherConfig) {
				if own.OverwriteSaramaConfig = nil; c.given {
					own.OverwriteSaramaConfig = config()
				}
			})
			theirs, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: tp.brokers, Marshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: config()}, nil)
			require.NoError(b, err)
			defer func() { require.NoError(b, theirs.Close()) }()

			medians(b, func() map[string]float64 {
				const turns, calls = 80, 30
				var times [2][]time.Duration
				for range turns {
					for _, i := range rand.Perm(2) {
						pub, began := [2]message.Publisher{ours, theirs}[i], time.Now()
						for range calls {
							if err := pub.Publish(tp.name, msg); err != nil {
								b.Fatal(err)
							}
						}
						times[i] = append(times[i], time.Since(began))
					}
				}
				rate := func(i int) float64 { return calls / slices.Sorted(slices.Values(times[i]))[turns/2].Seconds() }
				return map[string]float64{"x-peer": rate(0) / rate(1), "msg/s": rate(0)}
			})
		})
	}
}
