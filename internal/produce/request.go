package produce

import (
	"strconv"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

const (
	// defaultMessageBytes is the lowest default that sarama has had for Producer.MaxMessageBytes. Many programs spell it out.
	defaultMessageBytes = 1_000_000
	// requestLimitWait is how long a start waits to hear the brokers' request limit, which it can do without.
	requestLimitWait = 2 * time.Second
)

// requestLimit returns the most bytes for one request. Large requests are much faster on a slow link, but some brokers
// hang up on them, as Event Hubs does above 1,046,528 bytes. So a request holds as much as one batch, unless
// a broker says that it takes more and the user has not lowered Producer.MaxMessageBytes.
func (p *Producer) requestLimit() int {
	configured := p.config.Producer.MaxMessageBytes
	told, err := p.askRequestLimit()
	switch {
	case err != nil || told <= 0:
		return configured
	case configured < defaultMessageBytes:
		return min(configured, told)
	default:
		return told
	}
}

// askRequestLimit uses a connection of its own, so that giving up leaves no request in the way of others.
func (p *Producer) askRequestLimit() (int, error) {
	known := p.client.Brokers()
	if len(known) == 0 { // The user has asked not to connect at the start.
		return 0, sarama.ErrNotConnected
	}
	lifetime := conn.NewLifetime(p.lifetime.Context(), conn.ForLookUps(p.config))
	defer lifetime.End(nil)
	defer time.AfterFunc(requestLimitWait, func() { lifetime.End(nil) }).Stop()

	broker := sarama.NewBroker(known[0].Addr())
	_ = broker.Open(lifetime.Config) // The request below reports a failure to connect.
	defer func() { _ = broker.Close() }()
	setting, err := conn.SettingOfBroker(p.config.Version, broker, known[0].ID(), "socket.request.max.bytes")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(setting)
}

// withMargin leaves room for a request's own fields, and takes 1 MiB below what Event Hubs takes. Batches get the margin too,
// since sarama retries batch by batch: that gets past a proxy which takes less than its broker has told.
func withMargin(bytes int) int { return bytes - bytes/128 }
