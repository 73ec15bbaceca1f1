package conn

import (
	"cmp"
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
	if !c.TellsTopicIDs() {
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
		found, err := c.Describe(broker, []string{topic})
		a.topic, a.err = found[topic].ID, cmp.Or(err, found[topic].Err)
	}
	return a.topic, a.err
}

// TellsTopicIDs reports whether the Client's requests are new enough to be told a topic's id.
func (c *Client) TellsTopicIDs() bool { return c.Config().Version.IsAtLeast(sarama.V2_8_0_0) }
