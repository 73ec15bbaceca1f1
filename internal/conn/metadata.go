package conn

import (
	"errors"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// RefreshMetadata differs from sarama's in two ways.
//
// Callers share a refresh only if they ask for the same topics. sarama runs one refresh at a time
// through all its retries, so a missing topic would hold up every other.
//
// A partition with no leader is no failure. sarama has stored the other partitions by then, and they can be used.
func (c *Client) RefreshMetadata(topics ...string) error {
	_, err, _ := c.refreshes.Do(strings.Join(topics, ","), func() (any, error) { return nil, c.Client.RefreshMetadata(topics...) })
	if errors.Is(err, sarama.ErrLeaderNotAvailable) {
		return nil
	}
	return err
}

// LeaderAndEpoch is sarama's, but the partitions of a topic that is not yet known share one refresh.
func (c *Client) LeaderAndEpoch(topic string, partition int32) (*sarama.Broker, int32, error) {
	if c.PartitionNotReadable(topic, partition) {
		if err := c.RefreshMetadata(topic); err != nil {
			return nil, -1, err
		}
	}
	if !c.PartitionNotReadable(topic, partition) {
		return c.Client.LeaderAndEpoch(topic, partition)
	}
	if partitions, err := c.Partitions(topic); err == nil && !slices.Contains(partitions, partition) {
		return nil, -1, sarama.ErrUnknownTopicOrPartition
	}
	return nil, -1, sarama.ErrLeaderNotAvailable
}

// Leader is LeaderAndEpoch without the epoch.
func (c *Client) Leader(topic string, partition int32) (*sarama.Broker, error) {
	leader, _, err := c.LeaderAndEpoch(topic, partition)
	return leader, err
}

// Seed tells a Client that reads no metadata of more brokers to ask for a coordinator. sarama would know
// only the configured ones, which may be gone. Seed closes the Client's connections if the brokers have changed.
func (c *Client) Seed(known []string) {
	addresses := slices.Concat(c.seeds, known)
	slices.Sort(addresses)
	addresses = slices.Compact(addresses)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Equal(addresses, c.seeded) {
		c.seeded = addresses
		_ = c.RefreshBrokers(addresses) // This fails only once the Client is closed.
	}
}

// Addresses returns those of the brokers that the last Lookup or Describe was told of. It never waits.
// sarama's Brokers can, behind a refresh that waits for a silent broker.
func (c *Client) Addresses() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.addresses
}

// TopicInfo is what a broker says of a topic. sarama's client keeps most of that to itself,
// and gives one error for all the topics that it was asked about.
type TopicInfo struct {
	Partitions int32
	ID         offsets.Topic // ID is zero before Kafka 2.8.
	Internal   bool
	Err        error // Err says why the topic cannot be used. It is sarama.ErrUnknownTopicOrPartition for a missing one.
}

// Question names the topics that Lookup asks about.
type Question struct {
	Topics []string
	All    bool // All asks for every topic that the client may see, in place of Topics.
	Create bool // Create lets the brokers create those of Topics that are missing, if they are set to.
	// ToWrite makes it the Err of a topic if the client may not write to it, as far as the broker tells.
	ToWrite bool
}

// Describe asks one broker about topics. It creates none.
func (c *Client) Describe(broker *sarama.Broker, topics []string) (map[string]TopicInfo, error) {
	return c.ask(broker, Question{Topics: topics})
}

// Lookup asks any broker that answers. If none does, it tries again as sarama's Metadata.Retry says.
func (c *Client) Lookup(q Question) (map[string]TopicInfo, error) {
	settings := c.Config().Metadata.Retry
	for tries := 0; ; tries++ {
		found, err := c.askAny(q)
		if err == nil && len(c.Brokers()) == 0 {
			_, _ = c.RefreshController() // This is the one call that has sarama learn the brokers without naming a topic.
		}
		if !errors.Is(err, sarama.ErrOutOfBrokers) || tries >= settings.Max ||
			!retry.Sleep(settings.BackoffFunc(tries, settings.Max), c.dialer.ctx.Done()) {
			return found, err
		}
	}
}

func (c *Client) askAny(q Question) (map[string]TopicInfo, error) {
	var failures []error
	tried := map[string]bool{}
	brokers := c.Brokers() // LeastLoadedBroker would wait for every broker's request in turn, also a silent one's.
	if len(brokers) == 0 {
		brokers = append(brokers, c.LeastLoadedBroker())
	}
	for _, address := range c.seeds { // The brokers that the client knows may all be gone.
		seed := sarama.NewBroker(address)
		defer Hangup(seed)
		brokers = append(brokers, seed)
	}
	for _, broker := range brokers {
		if broker == nil || tried[broker.Addr()] {
			continue
		}
		_ = broker.Open(c.Config()) // A failure shows in the request.
		found, err := c.ask(broker, q)
		if err == nil || errors.Is(err, sarama.ErrSASLAuthenticationFailed) {
			return found, err
		}
		// Another user of the connection has closed it, and sarama has forgotten why. A seed's own connection can still tell.
		tried[broker.Addr()] = !errors.Is(err, sarama.ErrNotConnected)
		failures = append(failures, err)
	}
	return nil, sarama.Wrap(sarama.ErrOutOfBrokers, failures...)
}

func (c *Client) ask(broker *sarama.Broker, q Question) (map[string]TopicInfo, error) {
	request := sarama.NewMetadataRequest(c.Config().Version, nil)
	request.AllowAutoTopicCreation = q.Create
	request.IncludeTopicAuthorizedOperations = q.ToWrite
	if !q.All {
		request.Topics = append([]string{}, q.Topics...) // Nil would mean all.
	}
	response, err := broker.GetMetadata(request)
	if err != nil {
		Hangup(broker)
		return nil, err
	}

	addresses := make([]string, len(response.Brokers))
	for i, known := range response.Brokers {
		addresses[i] = known.Addr()
	}
	c.mu.Lock()
	c.addresses = addresses
	c.mu.Unlock()

	found := map[string]TopicInfo{}
	for _, topic := range q.Topics {
		found[topic] = TopicInfo{Err: sarama.ErrUnknownTopicOrPartition}
	}
	for _, topic := range response.Topics {
		info := TopicInfo{Partitions: int32(len(topic.Partitions)), Internal: topic.IsInternal, Err: Refusal(topic.Err)}
		if allowed := topic.TopicAuthorizedOperations; q.ToWrite && info.Err == nil && allowed > 0 && allowed&(1<<sarama.AclOperationWrite) == 0 {
			info.Err = sarama.ErrTopicAuthorizationFailed
		}
		if info.Err == nil && topic.Uuid != (sarama.Uuid{}) {
			info.ID.ID = topic.Uuid.String()
			if response.ClusterID != nil {
				info.ID.Cluster = crc32.ChecksumIEEE([]byte(*response.ClusterID))
			}
		}
		found[topic.Name] = info
	}
	return found, nil
}
