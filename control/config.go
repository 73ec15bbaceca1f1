package control

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control/internal/store"
	"github.com/millrace/millrace/internal/author"
	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/statelog"
)

// DefaultTopic is the control topic of a Config that names none.
const DefaultTopic = "millrace.control"

// Config configures a Client. Only Brokers is required.
type Config struct {
	// Brokers are the host:port addresses to connect to first. They must be those of the groups' own cluster.
	Brokers []string

	// Topic holds the operators' orders and the members' reports, for any number of groups. Whoever may write to it
	// may steer them all. Empty means DefaultTopic.
	Topic string

	// OverwriteSaramaConfig gives TLS, SASL, timeouts and the like; a subscriber's or a publisher's will do. New
	// copies it. Its Metadata.Timeout bounds each wait for the brokers; zero means a minute.
	OverwriteSaramaConfig *sarama.Config

	// DoNotCreateTopics leaves a missing Topic missing. Otherwise it is created at the first write.
	DoNotCreateTopics bool

	// Name is what operators see as the name of this process's members. Empty means the host's name and the process id.
	Name string

	// StartAnywayAfter lets a new member that cannot read the Topic join its group after this long, though the
	// group may be paused. Zero means that it waits, and is not ready. A running member never waits for the Topic.
	StartAnywayAfter time.Duration
}

// setDefaults also replaces what the caller could still change with copies.
func (c *Config) setDefaults() {
	c.Brokers = check.CleanBrokers(c.Brokers)
	c.Topic = cmp.Or(c.Topic, DefaultTopic)
	if c.OverwriteSaramaConfig == nil {
		c.OverwriteSaramaConfig = millrace.DefaultSaramaSyncPublisherConfig()
	}
	c.OverwriteSaramaConfig = statelog.Tune(c.OverwriteSaramaConfig)
	if c.Name == "" {
		host, _ := os.Hostname() // The process id alone will do.
		c.Name = fmt.Sprintf("%s:%d", host, os.Getpid())
	}
}

// Validate returns the error that New would. It names the field at fault.
func (c Config) Validate() error {
	c.setDefaults()
	if err := check.Connection(c.Brokers, store.Tune(c.OverwriteSaramaConfig)); err != nil {
		return err
	}
	if err := check.Topic(c.Topic); err != nil {
		return fmt.Errorf("invalid Topic %q: %w", c.Topic, err)
	}
	return cmp.Or(check.Length("Name", c.Name, author.LongestName), check.NotNegative("StartAnywayAfter", c.StartAnywayAfter))
}
