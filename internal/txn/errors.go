package txn

import (
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/offsets"
)

var (
	// ErrUnknown marks a transaction that may be committed or not. Every other failure of Commit means that it never will be.
	ErrUnknown = errors.New("the transaction's outcome is not known")
	// ErrTooSlow marks a transaction whose time has run out while its records were being written.
	ErrTooSlow = errors.New("the outputs were not written within TransactionConfig.Timeout")
	// ErrCalledOff is the failure of a transaction whose MayCommit has returned false.
	ErrCalledOff = errors.New("a partition was released during the transaction")

	errTooOld = fmt.Errorf("transactions need Kafka 2.5 or later, which can fence a group's members: %w", sarama.ErrUnsupportedVersion)
)

// Refusal is the failure of a transaction that could succeed without some of its offsets or records.
type Refusal struct {
	Offsets map[offsets.TopicPartition]error
	Records map[*Record]error
}

// Error describes one of the refusals.
func (r *Refusal) Error() string {
	for p, err := range r.Offsets {
		return fmt.Sprintf("the commit of topic %s, partition %d is refused: %v", p.Topic, p.Partition, err)
	}
	for record, err := range r.Records {
		of := "a batch"
		if in := record.input; in != (Input{}) {
			of = fmt.Sprintf("topic %s, partition %d, offset %d", in.Topic, in.Partition, in.Offset)
		}
		return fmt.Sprintf("topic %q refuses a record (%d in all) from %s: %v", record.Topic, len(r.Records), of, err)
	}
	return "nothing is refused"
}

func nameWriteACL(err error) error {
	if errors.Is(err, sarama.ErrTopicAuthorizationFailed) {
		return fmt.Errorf("it needs the ACL Write on the topic: %w", err)
	}
	return err
}

// explain says what to do about a broker's answer, where that is known.
func (c *Client) explain(err error) error {
	switch {
	case errors.Is(err, sarama.ErrTransactionalIDAuthorizationFailed):
		return fmt.Errorf("transactions need the ACL Write on the TransactionalId %q; grant it for the prefix TransactionConfig.IDPrefix: %w", c.ID, err)
	case errors.Is(err, sarama.ErrGroupAuthorizationFailed):
		return fmt.Errorf("transactions need the ACL Read on the group: %w", err)
	case errors.Is(err, sarama.ErrInvalidTransactionTimeout):
		return fmt.Errorf("TransactionConfig.Timeout is %v, which is above the brokers' transaction.max.timeout.ms: %w", c.Timeout, err)
	case errors.Is(err, sarama.ErrConsumerCoordinatorNotAvailable):
		return fmt.Errorf("%w; if this lasts, check that the cluster has as many brokers as its transaction.state.log.replication.factor", err)
	}
	return err
}

// lasting reports whether another try would fail as this one has.
func lasting(err error) bool {
	return errors.Is(err, sarama.ErrTransactionalIDAuthorizationFailed) || errors.Is(err, sarama.ErrInvalidTransactionTimeout) ||
		errors.Is(err, sarama.ErrUnsupportedVersion) || errors.Is(err, sarama.ErrSASLAuthenticationFailed)
}
