package txn

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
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

// follow sends an EndTxn after a coordinator that has moved, for as long as each try is answered with "not here" or "not yet".
// No copy is then still on its way. So a planned move leaves no outcome unknown, and makes no handler run again.
func (e *ending) follow(ctx context.Context, brokers *conn.Client) error {
	e.coordinator = -1
	for pauses := retry.NewPauses(5*time.Millisecond, 200*time.Millisecond); ; {
		_ = brokers.RefreshTransactionCoordinator(e.id) // After a failure the old coordinator refuses again.
		coordinator, err := brokers.TransactionCoordinator(e.id)
		if err == nil {
			err = e.send(coordinator)
		}
		_, answered := errors.AsType[sarama.KError](err)
		if !answered || !notNow(err) || !pauses.Wait(ctx.Done()) {
			return err
		}
	}
}

func notNow(err error) bool {
	return conn.CoordinatorAway(err) || errors.Is(err, sarama.ErrConcurrentTransactions)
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
	if err := e.send(coordinator); notNow(err) {
		return err
	}
	return nil // Any other refusal means that the transaction has ended already.
}
