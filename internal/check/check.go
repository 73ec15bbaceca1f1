// Package check validates the settings that subscribers, publishers and queues share.
package check

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

// CleanBrokers drops the spaces and blanks that splitting a list leaves.
func CleanBrokers(brokers []string) []string {
	var clean []string
	for _, broker := range brokers {
		if broker = strings.TrimSpace(broker); broker != "" {
			clean = append(clean, broker)
		}
	}
	return clean
}

// Connection checks the fields that say how to connect.
func Connection(brokers []string, config *sarama.Config) error {
	if len(brokers) == 0 {
		return errors.New("invalid Brokers: missing brokers; give at least one host:port")
	}
	if err := config.Validate(); err != nil {
		return fmt.Errorf("invalid OverwriteSaramaConfig: %w", err)
	}
	if len(config.ClientID) > longestString {
		return fmt.Errorf("invalid OverwriteSaramaConfig: ClientID has %d bytes, and may have %d", len(config.ClientID), longestString)
	}
	if tls := config.Net.TLS.Config; config.Net.TLS.Enable && tls != nil && tls.MaxVersion != 0 && tls.MinVersion > tls.MaxVersion {
		return errors.New("invalid OverwriteSaramaConfig: Net.TLS.Config has a MinVersion above its MaxVersion")
	}
	if config.Net.Proxy.Enable {
		if config.Net.Proxy.Dialer == nil {
			return errors.New("invalid OverwriteSaramaConfig: Net.Proxy.Enable needs Net.Proxy.Dialer")
		}
		return nil // what an address means is up to the dialer
	}

	if _, isTCP := config.Net.LocalAddr.(*net.TCPAddr); !isTCP && config.Net.LocalAddr != nil {
		return fmt.Errorf("invalid OverwriteSaramaConfig: Net.LocalAddr must be a *net.TCPAddr, not a %T", config.Net.LocalAddr)
	}

	// One good address is enough for sarama.
	var err error
	for _, broker := range brokers {
		if err = address(broker); err == nil {
			return nil
		}
	}
	return fmt.Errorf("invalid Brokers: each element must be one host:port: %w", err)
}

func address(broker string) error {
	_, port, err := net.SplitHostPort(broker)
	if err != nil {
		return err
	}
	if number, err := net.DefaultResolver.LookupPort(context.Background(), "tcp", port); err != nil || number == 0 {
		return fmt.Errorf("address %s: %q is not a port", broker, port)
	}
	return nil
}

// topicName is Kafka's rule, with the slashes and colons that compatible brokers allow.
var topicName = regexp.MustCompile(`^[a-zA-Z0-9._/:-]{1,249}$`)

// Topic refuses a name that would otherwise be waited for as a missing topic.
func Topic(topic string) error {
	if !topicName.MatchString(topic) || topic == "." || topic == ".." {
		return fmt.Errorf("a name has 1 to 249 ASCII letters, digits, '.', '_' and '-': %w", sarama.ErrInvalidTopic)
	}
	return nil
}

// NotNegative refuses a value below zero, which stands for the default.
func NotNegative[T int | time.Duration](field string, value T) error {
	if value < 0 {
		return fmt.Errorf("invalid %s: %v is negative; use 0 for the default", field, value)
	}
	return nil
}

// Length refuses a text of more than most bytes.
func Length(field, text string, most int) error {
	if len(text) > most {
		return fmt.Errorf("invalid %s: it has %d bytes, and may have %d", field, len(text), most)
	}
	return nil
}
