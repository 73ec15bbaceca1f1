package conn

import (
	"errors"
	"io"
	"net"
	"slices"

	"github.com/IBM/sarama"
)

// Refusal returns a response's code as an error, or nil. sarama's code for success is itself an error that is not nil.
func Refusal(code sarama.KError) error {
	if code == sarama.ErrNoError {
		return nil
	}
	return code
}

// Hangup closes a connection on which a request has got no answer. sarama keeps one that has timed out, and fails every later request on it.
func Hangup(broker *sarama.Broker) {
	_ = broker.Close() // This fails only if the connection is closed already.
}

func isAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// Rebalancing reports whether a request has met a change of the group's generation. A member
// that keeps its partitions through the change can make the request again afterwards.
func Rebalancing(err error) bool {
	return isAny(err, sarama.ErrRebalanceInProgress, sarama.ErrIllegalGeneration)
}

// Expelled reports whether the group has gone on without the member that made the request.
func Expelled(err error) bool {
	return isAny(err, sarama.ErrUnknownMemberId, sarama.ErrFencedInstancedId)
}

// MetadataTooLarge reports whether a coordinator has refused a commit for the size of its metadata, or of all the request's.
func MetadataTooLarge(err error) bool {
	return isAny(err, sarama.ErrOffsetMetadataTooLarge, sarama.ErrInvalidCommitOffsetSize)
}

// CoordinatorAway reports whether a request to a coordinator got no answer, or the answer "not here" or "not yet".
func CoordinatorAway(err error) bool {
	_, answered := errors.AsType[sarama.KError](err)
	return err != nil && !answered || isAny(err,
		sarama.ErrNotCoordinatorForConsumer, sarama.ErrConsumerCoordinatorNotAvailable, sarama.ErrOffsetsLoadInProgress, sarama.ErrRequestTimedOut)
}

// Undecodable reports whether a request has failed because sarama could not decode the broker's answer. sarama passes a
// decompressor's error on as it is, and that may look like the network's. So the test is whether the connection still works.
func (c *Client) Undecodable(broker *sarama.Broker, err error) bool {
	_, answered := errors.AsType[sarama.KError](err)
	_, network := errors.AsType[*net.OpError](err)
	if err == nil || answered || network {
		return false
	}
	if isAny(err, io.EOF, io.ErrUnexpectedEOF) { // sarama has hung up, also if the error was a decompressor's.
		_ = broker.Open(c.Config())
	}
	_, err = c.Describe(broker, nil)
	return err == nil
}
