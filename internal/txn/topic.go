package txn

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// A topic's facts are asked for again after freshFor, or after faultFor if they say that it cannot be written to.
	freshFor, faultFor = 30 * time.Second, 3 * time.Second
	// deniedFor is how long a topic counts as denied once it has refused a commit, whatever the brokers say of it otherwise.
	deniedFor = 10 * time.Second
	// refreshTimeout is how long a handler waits for new facts while there are old ones.
	refreshTimeout = time.Second
	// creationTime is how long a topic that was just created may seem to be missing.
	creationTime = time.Second
)

// Facts is what decides whether a record can be written to a topic.
type Facts struct {
	conn.TopicInfo
	// Limit is the largest record batch that the topic takes, or sarama's Producer.MaxMessageBytes if the broker does not tell.
	Limit int

	compacted bool
	until     time.Time
}

// topic is one that records are written to.
type topic struct {
	client *Client
	name   string
	known  atomic.Pointer[Facts] // is nil until the first answer, and after a refusal
	asking *semaphore.Weighted

	mu                            sync.Mutex // guards the partitioners' states
	partitioner, trialPartitioner sarama.Partitioner
}

func (c *Client) topic(name string) *topic {
	t, ok := c.topics.Load(name)
	if !ok {
		newPartitioner := c.Sarama.Producer.Partitioner
		t, _ = c.topics.LoadOrStore(name, &topic{
			client: c, name: name, asking: semaphore.NewWeighted(1), partitioner: newPartitioner(name), trialPartitioner: newPartitioner(name),
		})
	}
	return t.(*topic)
}

func (t *topic) partition(partitioner sarama.Partitioner, record *sarama.ProducerMessage, partitions int32) (int32, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	partition, err := partitioner.Partition(record, partitions)
	if err == nil && (partition < 0 || partition >= partitions) {
		err = fmt.Errorf("partition %d of %d: %w", partition, partitions, sarama.ErrInvalidPartition)
	}
	return partition, err
}

// facts fails if the topic cannot be written to. create lets the brokers create a missing topic, if they are set to.
func (t *topic) facts(ctx context.Context, create bool) (*Facts, error) {
	known := t.known.Load()
	switch {
	case known != nil && time.Now().Before(known.until):
	case known != nil && known.Err == nil:
		t.refresh(ctx, known, create)
	default:
		var err error
		known, err = t.await(ctx, create)
		if err != nil {
			return nil, conn.Explain(t.client.Brokers, t.client.Sarama, err)
		}
	}
	return known, known.Err
}

// refresh lets one caller ask again, while the others go on with the old facts. Those stay if there is no answer.
func (t *topic) refresh(ctx context.Context, old *Facts, create bool) {
	if !t.asking.TryAcquire(1) {
		return
	}
	defer t.asking.Release(1)
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	facts, err := t.ask(ctx, create)
	if err != nil || facts.Err != nil { // One broker may be behind. If the topic is really gone, the next commit finds that out.
		facts = new(*old)
		facts.until = time.Now().Add(freshFor)
	}
	t.known.CompareAndSwap(old, facts)
}

// await asks until a broker answers, within conn.Patience. Callers that wait together share the answer.
func (t *topic) await(ctx context.Context, create bool) (*Facts, error) {
	ctx, cancel := conn.Within(ctx, conn.Patience(t.client.Sarama))
	defer cancel()
	if t.asking.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	defer t.asking.Release(1)
	if known := t.known.Load(); known != nil && time.Now().Before(known.until) {
		return known, nil
	}
	began := time.Now()
	for backoff := retry.NewBackoff(0, time.Second); ; {
		facts, err := t.ask(ctx, create)
		if err == nil && (!errors.Is(facts.Err, sarama.ErrUnknownTopicOrPartition) || time.Since(began) > creationTime) {
			t.known.Store(facts)
			return facts, nil
		}
		if !backoff.Wait(ctx.Done()) {
			return nil, errors.Join(context.Cause(ctx), err)
		}
	}
}

// ask uses a connection of its own, which ctx can close without harm to a commit. It fails only if there is no answer yet.
func (t *topic) ask(ctx context.Context, create bool) (*Facts, error) {
	ctx, cancel := conn.Within(ctx, t.client.Timeout)
	defer cancel()
	client, err := t.client.connect()
	if err != nil {
		return nil, err
	}
	defer client.Release()

	facts := &Facts{Limit: t.client.Sarama.Producer.MaxMessageBytes, until: time.Now().Add(faultFor)}
	return facts, client.Do(ctx, func() error {
		found, err := client.Lookup(conn.Question{Topics: []string{t.name}, Create: create, ToWrite: true})
		facts.TopicInfo = found[t.name]
		switch {
		case err != nil:
			return err
		case errors.Is(facts.Err, sarama.ErrLeaderNotAvailable):
			return facts.Err
		case facts.Err == nil:
			facts.until = time.Now().Add(freshFor)
			return t.askSettings(client, facts)
		}
		facts.Err = nameWriteACL(facts.Err)
		return nil
	})
}

// askSettings leaves out what the broker refuses to tell, since a producer may lack the DescribeConfigs ACL.
func (t *topic) askSettings(client *conn.Client, facts *Facts) error {
	limit, err := conn.TopicSetting(client, t.name, "max.message.bytes")
	if errors.Is(err, sarama.ErrUnknownTopicOrPartition) { // A new topic has not reached every broker.
		return err
	}
	if n, err := strconv.Atoi(limit); err == nil {
		facts.Limit = n
	}
	policy, _ := conn.TopicSetting(client, t.name, "cleanup.policy")
	facts.compacted = strings.Contains(policy, "compact")
	return nil
}
