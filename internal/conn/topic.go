package conn

import (
	"hash/crc32"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/offsets"
)

// question is whom Identify asks, and about what.
type question struct {
	broker int32
	topic  string
}

// answer is the latest to a question.
type answer struct {
	mu      sync.Mutex // held while the broker is asked
	askedAt time.Time
	topic   offsets.Topic
	err     error
}

// Identify returns which topic has a name, as a broker sees it at most maxAge before the call. Calls that
// wait together share one request. It creates no topic.
//
// sarama keeps topic ids to itself, and its fetch requests name a topic only by its name.
func (c *Client) Identify(broker *sarama.Broker, topic string, maxAge time.Duration) (offsets.Topic, error) {
	if !c.Config().Version.IsAtLeast(sarama.V2_8_0_0) {
		return offsets.Topic{}, nil
	}
	since, asked := time.Now().Add(-maxAge), question{broker.ID(), topic}
	c.mu.Lock()
	a := c.answers[asked]
	if a == nil {
		a = &answer{}
		c.answers[asked] = a
	}
	c.mu.Unlock()

	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.askedAt.After(since) {
		a.askedAt = time.Now()
		a.topic, a.err = c.identify(broker, topic)
	}
	return a.topic, a.err
}

func (c *Client) identify(broker *sarama.Broker, topic string) (offsets.Topic, error) {
	request := sarama.NewMetadataRequest(c.Config().Version, []string{topic})
	request.AllowAutoTopicCreation = false
	response, err := broker.GetMetadata(request)
	switch {
	case err != nil:
		_ = broker.Close() // sarama keeps a connection that has timed out
		return offsets.Topic{}, err
	case len(response.Topics) != 1:
		return offsets.Topic{}, sarama.ErrIncompleteResponse
	case response.Topics[0].Err != sarama.ErrNoError:
		return offsets.Topic{}, response.Topics[0].Err
	case response.Topics[0].Uuid == sarama.Uuid{}:
		return offsets.Topic{}, nil
	}
	found := offsets.Topic{ID: response.Topics[0].Uuid.String()}
	if response.ClusterID != nil {
		found.Cluster = crc32.ChecksumIEEE([]byte(*response.ClusterID))
	}
	return found, nil
}
