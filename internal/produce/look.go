package produce

import (
	"context"
	"errors"
	"strconv"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

// Limit asks the broker for the largest record batch that the topic takes, within conn.Patience.
// It creates no topic. For one that the first record would create, it returns the brokers' default.
func (p *Producer) Limit(ctx context.Context, name string) (int, error) {
	c, err := p.begin(ctx, p.patience)
	if err != nil {
		return 0, err
	}
	defer c.end()
	t, err := p.looking.do(c.ctx, &p.workers, name, func() (topic, error) { return p.look(name) })
	return t.limit, err
}

func (p *Producer) look(name string) (topic, error) {
	retries := p.config.Metadata.Retry
	for attempt := 0; ; attempt++ {
		err := p.looker.RefreshMetadata(name)
		switch {
		case err == nil || errors.Is(err, sarama.ErrLeaderNotAvailable):
			return p.askLimit(p.looker, name)
		case errors.Is(err, sarama.ErrUnknownTopicOrPartition) && p.mayCreateTopics():
			return topic{limit: p.defaultLimit()}, nil
		case attempt > retries.Max || !isAny(err, sarama.ErrUnknownTopicOrPartition, sarama.ErrOutOfBrokers):
			return topic{}, err
		case attempt > 0: // the first failure is often of a connection that the broker has closed as idle
			retries.BackoffFunc(attempt-1, retries.Max) // a Life's sleeps by itself
		}
	}
}

// mayCreateTopics reports whether a record may create its topic. A broker that does not tell may do so.
func (p *Producer) mayCreateTopics() bool {
	if !p.config.Metadata.AllowAutoTopicCreation {
		return false
	}
	setting, _ := conn.BrokerSetting(p.looker, "auto.create.topics.enable")
	return setting != "false"
}

// defaultLimit returns the limit that a new topic gets, or sarama's setting if the broker does not tell.
func (p *Producer) defaultLimit() int {
	setting, _ := conn.BrokerSetting(p.looker, "message.max.bytes")
	if limit, err := strconv.Atoi(setting); err == nil {
		return limit
	}
	return p.config.Producer.MaxMessageBytes
}
