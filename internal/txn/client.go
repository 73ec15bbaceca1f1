// Package txn writes Kafka transactions. A [Client] checks records and makes them ready while handlers run, and
// a [Producer] later commits them together with a group's offsets.
//
// The requests are our own, on sarama's connections. sarama's producer sends EndTxn again after a network error, with
// the same epoch, so the first copy can end a later transaction. It also fails a whole transaction for one record, without saying which.
package txn

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

// Config describes the transactions of one Subscriber.
type Config struct {
	Brokers []string
	Sarama  *sarama.Config
	// ID is the transactional id.
	ID string
	// Interval is the time between commits. Timeout is how long one may take, here and on the broker.
	Interval, Timeout time.Duration
	// MaxBytes bounds what is acked and not yet committed, and also what one delivery may stage.
	MaxBytes int
}

// Client is what a Subscriber keeps for its transactions, through all its subscriptions. It holds no connection, and is safe for concurrent use.
type Client struct {
	Config
	// These count transactions by their outcomes.
	Committed, Aborted, Unknown atomic.Uint64
	// Staged is the size of the work that is acked and not yet committed.
	Staged atomic.Int64

	topics   sync.Map // from a name to its *topic
	refusals refusals
	known    atomic.Pointer[[]string] // holds the addresses of the brokers, as a Producer has last learnt them
}

// NewClient does not connect.
func NewClient(config Config) *Client {
	own := conn.AtLeast(sarama.V2_8_0_0, config.Sarama) // That version is the first to tell topic ids.
	own.Metadata.Retry.Max, own.MetricRegistry = 0, conn.NoMetrics()
	config.Sarama = own
	return &Client{Config: config}
}

// connect returns a client that knows nothing of the cluster but its brokers' addresses, and creates no topic. Its Release must follow.
func (c *Client) connect() (*conn.Client, error) {
	config := *c.Sarama
	config.Metadata.AllowAutoTopicCreation, config.Metadata.RefreshFrequency = false, 0
	brokers := c.Brokers
	if known := c.known.Load(); known != nil { // The configured brokers may be gone.
		brokers = slices.Concat(brokers, *known)
	}
	return conn.New(brokers, &config)
}
