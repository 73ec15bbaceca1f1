package produce

import (
	"context"
	"errors"
	"math/bits"
	"strconv"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
)

// askAgain is how long an assumed limit is used before the broker is asked again.
const askAgain = time.Minute

// topic is what is known of a topic's size limit.
type topic struct {
	limit      int       // the largest record batch that the topic takes
	batchBytes int       // the size that sarama fills batches to; sarama neither splits nor retries a refused batch
	assumed    time.Time // when the broker last refused to tell the limit; zero if the broker has told it
}

// topic returns a topic's limit. It asks the broker only if the limit is unknown, or was assumed a while ago.
func (p *Producer) topic(ctx context.Context, name string) (topic, error) {
	p.mu.Lock()
	t, ok := p.topics[name]
	p.mu.Unlock()
	if ok && (t.assumed.IsZero() || time.Since(t.assumed) < askAgain) {
		return t, nil
	}
	return p.refresh(ctx, name)
}

func (p *Producer) refresh(ctx context.Context, name string) (topic, error) {
	return p.asking.do(ctx, &p.workers, name, func() (topic, error) { return p.ask(name) })
}

func (p *Producer) ask(name string) (topic, error) {
	// A missing topic fails here. In sarama's producer, three such failures
	// would refuse the topic for 10 s, also once it exists.
	if _, err := p.client.Partitions(name); err != nil {
		return topic{}, err
	}
	return p.askLimit(p.client.Client, name) // Any broker can tell the limit, so this waits for no leader.
}

// askLimit asks about a topic that exists, and remembers the answer.
func (p *Producer) askLimit(client sarama.Client, name string) (topic, error) {
	setting, err := conn.TopicSetting(client, name, "max.message.bytes")
	for attempt := 0; errors.Is(err, sarama.ErrUnknownTopicOrPartition) && attempt < 10; attempt++ {
		retry.Sleep(50*time.Millisecond, p.lifetime.Context().Done()) // A new topic has not reached every broker.
		setting, err = conn.TopicSetting(client, name, "max.message.bytes")
	}
	if lifetime := p.lifetime.Context(); lifetime.Err() != nil {
		return topic{}, whyEnded(lifetime)
	}
	limit := 0
	if err == nil {
		limit, err = strconv.Atoi(setting)
	}

	configured := p.config.Producer.MaxMessageBytes
	p.mu.Lock()
	defer p.mu.Unlock()
	t, known := p.topics[name]
	switch {
	case err == nil:
		t = topic{limit: limit, batchBytes: max(1, min(limit, configured))}
	case !known:
		p.logger.Info("The broker does not tell the topic's max.message.bytes; using sarama's Producer.MaxMessageBytes instead",
			watermill.LogFields{"topic": name, "max_message_bytes": configured, "err": err})
		t = topic{limit: configured, batchBytes: configured, assumed: time.Now()}
	default:
		t.assumed = time.Now()
	}
	p.topics[name] = t
	return t, nil
}

// lowerBatchSize lowers a topic's batch size after a batch was refused, if the broker does not tell the limit.
// Concurrent calls share a batch, so only the first call to report the refused size counts.
// Powers of two keep the number of senders small.
func (p *Producer) lowerBatchSize(name string, refused int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t := p.topics[name]; !t.assumed.IsZero() && t.batchBytes == refused {
		t.batchBytes = 1 << max(0, bits.Len(uint(refused-1))-1)
		p.topics[name] = t
	}
}
