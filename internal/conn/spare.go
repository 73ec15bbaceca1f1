package conn

import (
	"maps"
	"slices"

	"github.com/IBM/sarama"
)

// Spare opens a second connection to one of the Client's brokers, which Sever ends like the others. release must follow.
// A failure to connect shows in the first request. The connection does not know its broker's id.
func (c *Client) Spare(broker *sarama.Broker) (spare *sarama.Broker, release func()) {
	spare = sarama.NewBroker(broker.Addr())
	config := *c.Config()
	config.MetricRegistry = keptMetrics{config.MetricRegistry}
	_ = spare.Open(&config)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.spares[spare] = struct{}{}
	return spare, func() {
		Hangup(spare)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.spares, spare)
	}
}

// closeSpares is WakeThrottled for the spare connections.
func (c *Client) closeSpares() {
	c.mu.Lock()
	spares := slices.Collect(maps.Keys(c.spares))
	c.mu.Unlock()
	for _, spare := range spares {
		Hangup(spare)
	}
}
