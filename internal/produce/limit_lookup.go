package produce

import (
	"context"
	"errors"
	"strconv"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

// Limit asks the broker for the largest record batch that the topic takes, within conn.Patience.
// It creates no topic. For a topic that the first record would create, it returns the brokers' default.
func (p *Producer) Limit(ctx context.Context, name string) (int, error) {
	c, err := p.begin(ctx, p.patience)
	if err != nil {
		return 0, err
	}
	defer c.end()
	t, err := p.lookingUp.do(c.ctx, &p.workers, name, func() (topic, error) { return p.lookUp(name) })
	return t.limit, err
}

func (p *Producer) lookUp(name string) (topic, error) {
	retries := p.config.Metadata.Retry
	for attempt := 0; ; attempt++ {
		err := p.lookUpClient.RefreshMetadata(name)
		switch {
		case err == nil || errors.Is(err, sarama.ErrLeaderNotAvailable):
			return p.askLimit(p.lookUpClient, name)
		case errors.Is(err, sarama.ErrUnknownTopicOrPartition) && p.mayCreateTopics():
			return topic{limit: p.defaultLimit()}, nil
		case attempt > retries.Max || !isAny(err, sarama.ErrUnknownTopicOrPartition, sarama.ErrOutOfBrokers):
			return topic{}, err
		case attempt > 0: // The first retry comes at once, since the broker has often only closed an idle connection.
			retries.BackoffFunc(attempt-1, retries.Max) // A Lifetime's BackoffFunc does the sleeping.
		}
	}
}

// mayCreateTopics reports whether a record may create its topic. A broker that does not tell is assumed to allow that.
func (p *Producer) mayCreateTopics() bool {
	if !p.config.Metadata.AllowAutoTopicCreation {
		return false
	}
	setting, _ := conn.BrokerSetting(p.lookUpClient, "auto.create.topics.enable")
	return setting != "false"
}

// defaultLimit returns the limit that a new topic gets, or sarama's setting if the broker does not tell.
func (p *Producer) defaultLimit() int {
	setting, _ := conn.BrokerSetting(p.lookUpClient, "message.max.bytes")
	if limit, err := strconv.Atoi(setting); err == nil {
		return limit
	}
	return p.config.Producer.MaxMessageBytes
}
