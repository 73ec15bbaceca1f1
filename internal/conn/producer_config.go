package conn

import (
	"slices"

	"github.com/IBM/sarama"
)

// mostRetries limits Producer.Retry.Max. sarama allocates for each possible retry of
// each partition, so the usual ways of saying "for ever" would crash the program.
const mostRetries = 1 << 16

// ForProducer returns a copy of config without the settings that would hang or fail for no good reason.
func ForProducer(config *sarama.Config) *sarama.Config {
	own := *config
	if config.Version.IsAtLeast(sarama.V0_11_0_0) {
		own = *AtLeast(sarama.V1_1_0_0, config) // Kafka 4 has dropped the DescribeConfigs of earlier versions.
	}
	if flush := &own.Producer.Flush; flush.Frequency == 0 {
		flush.Messages, flush.Bytes = 0, 0 // sarama would wait for ever for records that a blocked caller cannot give.
	}
	own.Producer.Retry.Max = min(own.Producer.Retry.Max, mostRetries)
	return &own
}

// WithRecordBatches raises a Version of 0.10 if the broker is later. Kafka 4 has dropped the message format of 0.10,
// and sarama chooses the format by Version alone, so it cannot step down to a broker that is as old.
func WithRecordBatches(brokers []string, config *sarama.Config) *sarama.Config {
	raised := AtLeast(sarama.V1_1_0_0, config)
	if config.Version.IsAtLeast(sarama.V0_11_0_0) || raised.Version == config.Version {
		return config
	}
	for _, address := range brokers {
		broker := sarama.NewBroker(address)
		_ = broker.Open(config) // The request below reports a failure to connect.
		response, err := broker.ApiVersions(&sarama.ApiVersionsRequest{})
		_ = broker.Close()
		if err != nil {
			continue
		}
		const produce, firstWithBatches = 0, 3
		if slices.ContainsFunc(response.ApiKeys, func(api sarama.ApiVersionsResponseKey) bool {
			return api.ApiKey == produce && api.MaxVersion >= firstWithBatches
		}) {
			return raised
		}
		break
	}
	return config
}

// ForLookUps returns the settings of a client that creates no topic, and connects at its first request.
// It tries each metadata refresh once, since sarama would also wait for a topic that only a write will create.
func ForLookUps(config *sarama.Config) *sarama.Config {
	own := *config
	own.Metadata.AllowAutoTopicCreation, own.Metadata.Full, own.Metadata.RefreshFrequency = false, false, 0
	own.Metadata.Retry.Max = 0
	own.MetricRegistry = NoMetrics() // A connection that closes takes its broker's metrics out of a shared registry.
	return &own
}

// WithTopicIDs returns a copy of config with which brokers tell the ids of topics. sarama asks for them
// from Version 2.8, and steps down for an older broker if it may ask for the broker's versions.
func WithTopicIDs(config *sarama.Config) *sarama.Config {
	own := *config
	if !own.Version.IsAtLeast(sarama.V2_8_0_0) {
		own.Version = sarama.V2_8_0_0
		own.ApiVersionsRequest = !own.Net.SASL.Enable || own.Net.SASL.Version != sarama.SASLHandshakeV0
	}
	return &own
}
