package txn

import (
	"errors"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

// ending is the EndTxn that commits a transaction.
type ending struct {
	id          string
	producerID  int64
	epoch       int16
	coordinator int32 // is the only broker that it has been sent to, or -1 once there are two
}

func (e *ending) send(coordinator *sarama.Broker) error {
	response, err := coordinator.EndTxn(&sarama.EndTxnRequest{
		Version: 1, TransactionalID: e.id, ProducerID: e.producerID, ProducerEpoch: e.epoch, TransactionResult: true,
	})
	if err != nil {
		return err
	}
	return conn.Refusal(response.Err)
}

// handOver sends an EndTxn that has failed to the present coordinator, if that is another broker. It returns nil once InitProducerID may follow. e may be nil.
//
// A coordinator can crash with the decision to commit in its own log alone. If it restarts before the cluster has dropped it, Kafka 4.4 lets it
// write commit markers from that log. Its successor takes the transaction for open, and an abort there would tear it. A commit cannot.
// No copy of the request can end a later transaction, since InitProducerID always follows.
func (e *ending) handOver(coordinator *sarama.Broker) error {
	if e == nil || coordinator.ID() == e.coordinator {
		return nil
	}
	e.coordinator = -1
	err := e.send(coordinator)
	if conn.CoordinatorAway(err) || errors.Is(err, sarama.ErrConcurrentTransactions) {
		return err
	}
	return nil // Any other refusal means that the transaction has ended already.
}
