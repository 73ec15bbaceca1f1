package millrace

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/IBM/sarama"
)

// clientID is watermill-kafka's, so that quotas and dashboards still match.
const clientID = "watermill"

// cleanBrokers drops the spaces and blanks that splitting a list leaves.
func cleanBrokers(brokers []string) []string {
	var clean []string
	for _, broker := range brokers {
		if broker = strings.TrimSpace(broker); broker != "" {
			clean = append(clean, broker)
		}
	}
	return clean
}

// validateConnection checks the fields that publishers and subscribers share.
func validateConnection(brokers []string, config *sarama.Config) error {
	if len(brokers) == 0 {
		return errors.New("invalid Brokers: missing brokers; give at least one host:port")
	}
	if err := config.Validate(); err != nil {
		return fmt.Errorf("invalid OverwriteSaramaConfig: %w", err)
	}
	if config.Net.Proxy.Enable {
		if config.Net.Proxy.Dialer == nil {
			return errors.New("invalid OverwriteSaramaConfig: Net.Proxy.Enable needs Net.Proxy.Dialer")
		}
		return nil // what an address means is up to the dialer
	}

	// One good address is enough for sarama.
	var err error
	for _, broker := range brokers {
		if _, _, err = net.SplitHostPort(broker); err == nil {
			return nil
		}
	}
	return fmt.Errorf("invalid Brokers: each element must be one host:port: %w", err)
}
