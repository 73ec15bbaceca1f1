package produce

import (
	"slices"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

// mostRetries limits Producer.Retry.Max. sarama allocates for each possible retry of
// each partition, so the usual ways of saying "for ever" would crash the program.
const mostRetries = 1 << 16

// workable returns a copy of config without the settings that would hang or fail for no good reason.
func workable(config *sarama.Config) *sarama.Config {
	own := *config
	if config.Version.IsAtLeast(sarama.V0_11_0_0) {
		own = *conn.AtLeast(sarama.V1_1_0_0, config) // Kafka 4 has dropped the DescribeConfigs of earlier versions
	}
	if flush := &own.Producer.Flush; flush.Frequency == 0 {
		flush.Messages, flush.Bytes = 0, 0 // sarama would wait for ever for records that a blocked caller cannot give
	}
	own.Producer.Retry.Max = min(own.Producer.Retry.Max, mostRetries)
	return &own
}

// idempotent returns a copy of config with idempotence on, or nil if it is on already or other settings rule it out.
func idempotent(config *sarama.Config) *sarama.Config {
	producer := config.Producer
	if producer.Idempotent || producer.RequiredAcks != sarama.WaitForAll || producer.Retry.Max == 0 || !config.Version.IsAtLeast(sarama.V0_11_0_0) {
		return nil
	}
	own := *config
	own.Producer.Idempotent, own.Net.MaxOpenRequests = true, 1
	return &own
}

// withRecordBatches raises a Version of 0.10 if the broker is later. Kafka 4 has dropped the message format of 0.10,
// and sarama chooses the format by Version alone, so it cannot step down to a broker that is as old.
func withRecordBatches(brokers []string, config *sarama.Config) *sarama.Config {
	raised := conn.AtLeast(sarama.V1_1_0_0, config)
	if config.Version.IsAtLeast(sarama.V0_11_0_0) || raised.Version == config.Version {
		return config
	}
	for _, address := range brokers {
		broker := sarama.NewBroker(address)
		_ = broker.Open(config) // the request reports a failure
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
