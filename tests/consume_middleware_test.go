package tests

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/dlq"
)

// consumeOne runs a job with one message to its end.
func consumeOne(t *testing.T, h message.NoPublishHandlerFunc, chain ...message.HandlerMiddleware) *member {
	t.Helper()
	tp := newTopic(t, 1)
	tp.publish(1)
	m := tp.consume(tp.job(directPlain), h, chain...)
	until(t, "the job ends", m.ReachedEnd)
	m.stop()
	require.Equal(t, []int64{1}, tp.commits())
	return m
}

func TestConsumesFirstMiddlewareIsTheOutermost(t *testing.T) {
	t.Parallel()
	var steps []string
	noting := func(name string) message.HandlerMiddleware {
		return func(next message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				steps = append(steps, name)
				return next(msg)
			}
		}
	}
	consumeOne(t, func(*message.Message) error {
		steps = append(steps, "handler")
		return nil
	}, noting("first"), noting("second"), noting("third"))
	require.Equal(t, []string{"first", "second", "third", "handler"}, steps)
}

func TestMessagesThatMiddlewareReturnsToConsumeAreAFailure(t *testing.T) {
	t.Parallel()
	m := consumeOne(t, declining().handle, func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if attemptOf(msg) == 1 {
				return []*message.Message{msg.Copy()}, nil
			}
			return next(msg)
		}
	})
	m.requireAnswers(1, 1)
	require.Contains(t, m.requireLines(1, "ERROR", failureLine)[0], "no publisher")
}

func TestConsumeRetriesATimeoutAndAPanicWithinOneDelivery(t *testing.T) {
	t.Parallel()
	var failures []error
	retry := middleware.Retry{MaxRetries: 2, InitialInterval: time.Millisecond, ResetContextOnRetry: true, ShouldRetry: func(p middleware.RetryParams) bool {
		failures = append(failures, p.Err)
		return true
	}}
	m := consumeOne(t, func(msg *message.Message) error {
		switch len(failures) {
		case 0:
			<-msg.Context().Done()
			return msg.Context().Err()
		case 1:
			panic("out of range")
		}
		return nil
	}, retry.Middleware, middleware.Timeout(20*time.Millisecond), middleware.Recoverer)

	require.Len(t, failures, 2)
	require.ErrorIs(t, failures[0], context.DeadlineExceeded)
	require.ErrorAs(t, failures[1], new(middleware.RecoveredPanicError))
	m.requireAnswers(1, 0)
	require.Empty(t, m.logs.matching("ERROR"))
}

// Timeout leaves a cancelled context on the message, which is not the end of the delivery.
func TestTimeoutUnderConsumeNacksOnlyTheCallThatIsLate(t *testing.T) {
	t.Parallel()
	m := consumeOne(t, func(msg *message.Message) error {
		if attemptOf(msg) > 1 {
			return nil
		}
		<-msg.Context().Done()
		return msg.Context().Err()
	}, middleware.Timeout(20*time.Millisecond))
	m.requireAnswers(1, 1)
	require.Contains(t, m.requireLines(1, "ERROR", failureLine)[0], "deadline exceeded")
}

func TestInstantAckUnderConsumeRepeatsNoFailure(t *testing.T) {
	t.Parallel()
	m := consumeOne(t, declining("0/0").handle, middleware.InstantAck)
	m.requireAnswers(1, 0)
	m.requireLines(1, "ERROR", failureLine)
}

func TestPoisonQueueUnderConsumeNamesTheTopic(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	poisoned := tp.sibling(".poisoned")
	poisoned.create(1)
	tp.publish(3)
	poison, err := middleware.PoisonQueue(poisoned.publisher(), poisoned.name)
	require.NoError(t, err)
	h := declining("0/1")
	tp.consume(tp.config(directPlain), h.handle, poison, middleware.Retry{MaxRetries: 2, InitialInterval: time.Millisecond}.Middleware)
	tp.awaitCommits(3)

	require.Equal(t, []string{"0/0", "0/2"}, h.successes())
	require.Equal(t, 3, h.callsOf("0/1"))
	written := poisoned.written()
	require.Equal(t, []string{"0/1"}, uuids(written))
	require.Equal(t, tp.name, written[0].Metadata.Get(middleware.PoisonedTopicKey))
	require.Equal(t, errDeclined.Error(), written[0].Metadata.Get(middleware.ReasonForPoisonedKey))
}

func TestDeadLetterMiddlewareUnderConsumeParksPanicsAndTimeoutsAndNacksWhatIsTransient(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(4)
	q, config := tp.queue(), tp.config(directPlain)
	config.DeadLetters = q.Queue
	m := tp.consume(config, func(msg *message.Message) error {
		switch n := idOf(msg).n; {
		case n == 0:
			panic("out of range")
		case n == 1:
			<-msg.Context().Done()
			return msg.Context().Err()
		case n == 2 && attemptOf(msg) < 5:
			return dlq.Transient(errors.New("not yet"))
		}
		return nil
	}, q.Middleware, middleware.Timeout(20*time.Millisecond))
	tp.awaitCommits(4)
	m.stop()

	entries := q.awaitEntries(2)
	for i, cause := range []string{"out of range", "deadline exceeded"} {
		require.Contains(t, entries[i].Error, cause)
		require.Equal(t, 3, entries[i].Attempts)
	}
	m.requireAnswers(4, 4)
	m.requireLines(4, "ERROR", failureLine)
}
