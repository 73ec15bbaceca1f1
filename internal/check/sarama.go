package check

import (
	"fmt"
	"math"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

// longestString is the most bytes of a string in Kafka's protocol.
const longestString = math.MaxInt16

// Producer refuses the settings that sarama accepts, and with which no record can be written.
func Producer(config *sarama.Config) error {
	switch producer := config.Producer; {
	case producer.RequiredAcks > sarama.WaitForLocal:
		return fmt.Errorf("invalid OverwriteSaramaConfig: brokers refuse a Producer.RequiredAcks of %d; use sarama.WaitForAll", producer.RequiredAcks)
	case producer.Compression < sarama.CompressionNone || producer.Compression > sarama.CompressionZSTD:
		return fmt.Errorf("invalid OverwriteSaramaConfig: Producer.Compression %d is no codec", int(producer.Compression))
	}
	return nil
}

// Group refuses the settings that sarama accepts, and with which nobody can join the group. An empty name is no group.
func Group(name string, config *sarama.Config) error {
	switch {
	case name == "":
		return nil
	case len(name) > longestString:
		return fmt.Errorf("invalid ConsumerGroup: it has %d bytes, and may have %d", len(name), longestString)
	case !MayUse(sarama.V0_10_2_0, config):
		return fmt.Errorf("invalid OverwriteSaramaConfig: a ConsumerGroup needs Version 0.10.2 or later, not %v", config.Version)
	case int32(config.Consumer.Group.Session.Timeout.Milliseconds()) <= 0: // as sarama converts it
		return fmt.Errorf("invalid OverwriteSaramaConfig: a Consumer.Group.Session.Timeout of %v does not fit in a request", config.Consumer.Group.Session.Timeout)
	}
	return nil
}

// MayUse reports whether config's Version is at least version, or can be raised to it.
func MayUse(version sarama.KafkaVersion, config *sarama.Config) bool {
	return conn.AtLeast(version, config).Version.IsAtLeast(version)
}
