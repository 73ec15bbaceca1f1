package millrace

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/txn"
)

// TransactionConfig makes a Subscriber commit its handlers' outputs, its offsets and its dead letters together or not at all.
// Handlers publish through AddTransactionalHandler or Subscriber.TransactionalPublisher, and never wait for a commit.
// A handler may still run twice, but a reader with sarama.ReadCommitted sees the outputs of only one run.
//
// It needs a ConsumerGroup and Kafka 2.5. The Subscriber then reads only committed records, whatever sarama's IsolationLevel and AutoCommit
// say. Outputs follow the Partitioner, Compression and MaxMessageBytes in the Producer part of its OverwriteSaramaConfig.
type TransactionConfig struct {
	// IDPrefix begins the transactional id, so that one ACL covers all members. Empty means the ConsumerGroup.
	IDPrefix string

	// Interval is the time between commits, and so about how long an output waits to be seen. Zero means 100 ms.
	Interval time.Duration

	// Marshaler turns outputs into records. Nil means DefaultMarshaler.
	Marshaler Marshaler

	// Timeout is how long one commit may take. A member that crashes during a commit holds up the readers of
	// its outputs until the broker has noticed that this time is over. Zero means 10 s.
	// A Timeout of 30 s outlasts a broker's failover, which guards against a fault of Kafka's; see docs/transactions.md.
	Timeout time.Duration

	// MaxStagedBytes bounds the outputs that are acked and not yet committed. At a quarter of it a commit begins early, and
	// at all of it no more messages start. The outputs of one message, or of one batch, may not exceed it. Zero means 16 MiB.
	MaxStagedBytes int
}

func (c TransactionConfig) withDefaults(group string) TransactionConfig {
	c.IDPrefix = cmp.Or(c.IDPrefix, group)
	c.Interval = cmp.Or(c.Interval, 100*time.Millisecond)
	c.Timeout = cmp.Or(c.Timeout, 10*time.Second)
	c.MaxStagedBytes = cmp.Or(c.MaxStagedBytes, 16<<20)
	if c.Marshaler == nil {
		c.Marshaler = DefaultMarshaler{}
	}
	return c
}

// validateTransactions needs the defaults filled in.
func (c *SubscriberConfig) validateTransactions() error {
	t, config := c.Transactions, c.OverwriteSaramaConfig
	if t == nil {
		return nil
	}
	switch {
	case c.ConsumerGroup == "":
		return errors.New("invalid Transactions: they commit a group's offsets, so set ConsumerGroup")
	case !config.Version.IsAtLeast(sarama.V2_5_0_0):
		return fmt.Errorf("invalid Transactions: only Kafka 2.5 or later can fence a member that has lost its partitions, and OverwriteSaramaConfig has Version %v", config.Version)
	case c.ManualCheckpoint:
		return errors.New("invalid Transactions: each ack commits with its outputs, which contradicts ManualCheckpoint; remove one of them")
	case config.Producer.Transaction.ID != "":
		return errors.New("invalid Transactions: each member needs an id of its own, so set Transactions.IDPrefix in place of sarama's Producer.Transaction.ID")
	case len(config.Producer.Interceptors) > 0:
		return errors.New("invalid Transactions: outputs would not pass sarama's Producer.Interceptors; change them in Transactions.Marshaler instead")
	case t.Timeout < time.Millisecond || t.Timeout.Milliseconds() > math.MaxInt32:
		return fmt.Errorf("invalid Transactions.Timeout: %v is not between 1 ms and 24 days", t.Timeout)
	case len(c.transactionalID()) > math.MaxInt16:
		return fmt.Errorf("invalid Transactions.IDPrefix: with its %d bytes, the id would not fit in a request", len(t.IDPrefix))
	}
	return cmp.Or(
		check.NotNegative("Transactions.Interval", t.Interval),
		check.NotNegative("Transactions.MaxStagedBytes", t.MaxStagedBytes),
		check.Producer(config),
	)
}

// transactionalID returns a new id, unless the member is static. Its successor then has the same, and so aborts its open transaction at once.
func (c *SubscriberConfig) transactionalID() string {
	instance := c.OverwriteSaramaConfig.Consumer.Group.InstanceId
	if instance == "" {
		return c.Transactions.IDPrefix + "-" + rand.Text()
	}
	// A process may have one instance id, and one prefix, in several groups.
	return fmt.Sprintf("%s-%s-%08x", c.Transactions.IDPrefix, instance, crc32.ChecksumIEEE([]byte(c.ConsumerGroup)))
}

// newTransactions returns nil if the Subscriber makes none.
func (c *SubscriberConfig) newTransactions() *txn.Client {
	t := c.Transactions
	if t == nil {
		return nil
	}
	return txn.NewClient(txn.Config{
		Brokers: c.Brokers, Sarama: c.OverwriteSaramaConfig, ID: c.transactionalID(), Interval: t.Interval, Timeout: t.Timeout, MaxBytes: t.MaxStagedBytes,
	})
}

// TransactionStats is the state of a Subscriber's transactions. No count ever falls.
type TransactionStats struct {
	Group string

	// Committed and Aborted count transactions. Unknown counts those whose last request has failed, so that
	// their partitions were read again from the offsets that Kafka settled on.
	Committed, Aborted, Unknown uint64

	// StagedBytes is what the outputs that are acked and not yet committed take of MaxStagedBytes.
	StagedBytes int
}

// TransactionStats returns false if the Subscriber has no Transactions. It asks no broker.
func (s *Subscriber) TransactionStats() (TransactionStats, bool) {
	t := s.transactions
	if t == nil {
		return TransactionStats{}, false
	}
	return TransactionStats{s.config.ConsumerGroup, t.Committed.Load(), t.Aborted.Load(), t.Unknown.Load(), int(t.Staged.Load())}, true
}
