package produce

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"

	"github.com/IBM/sarama"
)

var (
	// ErrClosed is the result of any work that begins after Close, or that Close ends.
	ErrClosed = errors.New("publisher closed")
	// ErrTooLarge marks a record that its topic does not take even alone.
	ErrTooLarge = errors.New("message too large for its topic")
	// ErrUnknown marks a record that sarama has taken, and that the broker has neither confirmed nor refused.
	ErrUnknown = errors.New("the outcome is unknown, and the message may be written")
	// ErrStopped is the result of the records after the one that stopped a call.
	ErrStopped = fmt.Errorf("an earlier message of the call failed: %w", sarama.ErrMessageNotSubmitted)
)

// TooLarge describes a record that needs a batch of size bytes.
func TooLarge(size, limit int) error {
	return fmt.Errorf("%w: it takes %d bytes, and the limit is %d", ErrTooLarge, size, limit)
}

// refusals say that a record is not written, and would not be at another try.
var refusals = []error{
	ErrTooLarge, sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge,
	sarama.ErrInvalidTopic, sarama.ErrInvalidPartition, sarama.ErrInvalidRequiredAcks,
	sarama.ErrInvalidRecord, sarama.ErrInvalidMessage, sarama.ErrInvalidTimestamp, sarama.ErrPolicyViolation,
	sarama.ErrTopicAuthorizationFailed, sarama.ErrClusterAuthorizationFailed,
	sarama.ErrUnsupportedForMessageFormat, sarama.ErrUnsupportedCompressionType,
}

// Refused reports whether a record will fail with err until the record, the topic or the settings change.
func Refused(err error) bool {
	_, misconfigured := errors.AsType[sarama.ConfigurationError](err)
	_, unencodable := errors.AsType[sarama.PacketEncodingError](err)
	return (misconfigured || unencodable || isAny(err, refusals...)) && !errors.Is(err, ErrUnknown)
}

func refusedSize(err error) bool {
	return isAny(err, sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge) && !errors.Is(err, ErrUnknown)
}

func isAny(err error, targets ...error) bool {
	return err != nil && slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// afterSending describes the failure of a record that sarama had taken. sarama tells only
// the last try's error, so anything but a refusal may hide an earlier try that was written.
func afterSending(err error) error {
	switch {
	case Refused(err) || isAny(err, ErrUnknown, sarama.ErrMessageNotSubmitted):
		return err
	case isAny(err, io.EOF, syscall.ECONNRESET, syscall.EPIPE):
		return fmt.Errorf("%w: %w (the broker hung up; if it limits a request's size, lower sarama's Producer.MaxMessageBytes to that, and keep messages within it)", ErrUnknown, err)
	default:
		return unknown(err)
	}
}

// unknown describes a record that may be written, whatever err says.
func unknown(err error) error { return fmt.Errorf("%w: %w", ErrUnknown, err) }

// beforeSending describes the failure of a record that sarama never took.
func beforeSending(err error) error { return fmt.Errorf("not sent: %w", err) }

// notSent gives n records the same failure from before sarama took them.
func notSent(n int, err error) []error { return each(n, beforeSending(err)) }

// unsent describes a record that sarama had not taken when ctx ended.
func unsent(ctx context.Context) error {
	return fmt.Errorf("%w: %w", beforeSending(whyEnded(ctx)), sarama.ErrMessageNotSubmitted)
}

// heldBack describes n records that were still waiting behind unanswered ones when ctx ended.
func heldBack(ctx context.Context, n int) []error {
	return each(n, fmt.Errorf("earlier messages are still unanswered: %w", unsent(ctx)))
}

// whyEnded returns ctx's cause, and with it ctx's error if the caller has given a cause that hides that.
func whyEnded(ctx context.Context) error {
	cause := context.Cause(ctx)
	if isAny(cause, ctx.Err(), context.DeadlineExceeded, ErrClosed, net.ErrClosed) {
		return cause
	}
	return fmt.Errorf("%w: %w", ctx.Err(), cause)
}

// each gives n records the same error.
func each(n int, err error) []error { return slices.Repeat([]error{err}, n) }
