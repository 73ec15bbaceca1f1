package conn

import "github.com/IBM/sarama"

// AtLeast returns a copy of config that may use the requests of a Kafka version, though its own Version is older.
//
// sarama never sends a request that is newer than Version, even where the broker has dropped the
// older ones, as Kafka 4 has. It does step down to what a broker says it knows. So
// Version is raised only if brokers are asked for that, and ApiVersionsRequest off holds it.
func AtLeast(version sarama.KafkaVersion, config *sarama.Config) *sarama.Config {
	own := *config
	if config.ApiVersionsRequest && config.Version.IsAtLeast(sarama.V0_10_0_0) && !config.Version.IsAtLeast(version) {
		own.Version = version
	}
	return &own
}
