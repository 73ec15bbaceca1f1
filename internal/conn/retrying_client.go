package conn

import (
	"errors"
	"time"

	"github.com/IBM/sarama"
)

// RetryingClient is a sarama.Client on which a topic that is missing, or has no leader, delays only the look-ups of that topic.
//
// sarama runs one metadata refresh at a time, through all its retries and their pauses. A misspelt topic
// would so hold up every other topic for seconds. Here sarama makes single tries, and each caller pauses by
// itself, as Metadata.Retry says. Metadata.SingleFlight stays on: without it, every partition sends
// a request of its own after an election.
type RetryingClient struct {
	// Client makes single tries.
	sarama.Client
	lifetime *Lifetime
	config   *sarama.Config // still has the retries
}

// NewRetryingClient connects as sarama.NewClient does. config must derive from the Lifetime's Config.
func NewRetryingClient(lifetime *Lifetime, brokers []string, config *sarama.Config) (*RetryingClient, error) {
	single := *config
	single.Metadata.Retry.Max = 0
	c := &RetryingClient{lifetime: lifetime, config: config}
	err := c.retry(mayPass, func() (err error) {
		c.Client, err = sarama.NewClient(brokers, &single)
		return err
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Partitions waits for a topic that is missing.
func (c *RetryingClient) Partitions(topic string) ([]int32, error) {
	return lookUp(c, func() ([]int32, error) { return c.Client.Partitions(topic) })
}

// WritablePartitions waits for a topic that is missing, or has no leader at all.
func (c *RetryingClient) WritablePartitions(topic string) ([]int32, error) {
	return lookUp(c, func() ([]int32, error) { return c.Client.WritablePartitions(topic) })
}

// Leader waits for the partition's leader through two rounds of retries. The second stands in for
// the round that RefreshMetadata leaves out, so a record outlasts as long an election as with sarama's own client.
func (c *RetryingClient) Leader(topic string, partition int32) (*sarama.Broker, error) {
	ask := func() (*sarama.Broker, error) { return c.Client.Leader(topic, partition) }
	leader, err := lookUp(c, ask)
	if topicUnavailable(err) {
		return lookUp(c, ask)
	}
	return leader, err
}

// RefreshMetadata neither waits nor fails for a topic that is missing or has no leader. sarama's producer calls
// it on the goroutine that serves all of a broker's partitions, and then calls Leader for each partition apart.
func (c *RetryingClient) RefreshMetadata(topics ...string) error {
	err := c.retry(unreachable, func() error { return c.Client.RefreshMetadata(topics...) })
	if topicUnavailable(err) {
		return nil
	}
	return err
}

// lookUp repeats a question that sarama answers from its cache, or else after a refresh.
func lookUp[T any](c *RetryingClient, ask func() (T, error)) (result T, err error) {
	err = c.retry(mayPass, func() (err error) {
		result, err = ask()
		if errors.Is(err, sarama.ErrLeaderNotAvailable) {
			// A refresh fails for any one partition without a leader, though it has cached the others.
			result, err = ask()
		}
		return err
	})
	return result, err
}

// retry repeats try while its error is retriable, within Metadata.Retry.Max and Metadata.Timeout.
func (c *RetryingClient) retry(retriable func(error) bool, try func() error) error {
	settings := &c.config.Metadata
	var deadline time.Time
	if settings.Timeout > 0 { // sarama asks for the partitions of every record, so the clock is read only if it must be.
		deadline = time.Now().Add(settings.Timeout)
	}
	for retries := 0; ; retries++ {
		err := try()
		if err == nil || !retriable(err) {
			return err
		}
		late := !deadline.IsZero() && time.Now().After(deadline)
		if late || retries >= settings.Retry.Max || c.lifetime.Ended() {
			return err
		}
		settings.Retry.BackoffFunc(retries, settings.Retry.Max) // A Lifetime's BackoffFunc does the sleeping.
	}
}

func mayPass(err error) bool { return unreachable(err) || topicUnavailable(err) }

func unreachable(err error) bool { return errors.Is(err, sarama.ErrOutOfBrokers) }

func topicUnavailable(err error) bool {
	return isAny(err, sarama.ErrUnknownTopicOrPartition, sarama.ErrLeaderNotAvailable)
}
