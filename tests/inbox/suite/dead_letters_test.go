package suite

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/inbox"
)

func editTo(value string) func(dlq.Entry) (*sarama.ConsumerMessage, error) {
	return func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
		e.Record.Value = []byte(value)
		return e.Record, nil
	}
}

// serve is a job of the handler "charge", with the queue around the inbox.
func (s *shop) serve(queue *dlq.Queue, h message.NoPublishHandlerFunc) {
	s.t.Helper()
	s.route(millrace.SubscriberConfig{DeadLetters: queue}, s.handler("charge", h), queue.Middleware, s.box.Middleware)
}

// liveOnly is a job that serves no replay.
func (s *shop) liveOnly(queue *dlq.Queue, h message.NoPublishHandlerFunc) {
	s.t.Helper()
	s.route(plain, s.handler("charge", h), queue.Middleware, s.box.Middleware)
}

func TestReplayAndLiveRecordAreOneMessage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		edit       func(dlq.Entry) (*sarama.ConsumerMessage, error)
		inOperator bool
		replayed   string
	}{
		"replay":                {replayed: "a1"},
		"edited replay":         {edit: editTo("a9"), replayed: "a9"},
		"Handler":               {inOperator: true, replayed: "a1"},
		"Handler, with an edit": {inOperator: true, edit: editTo("a9"), replayed: "a9"},
	} {
		park := func(t *testing.T) (_ *shop, _ *dlq.Queue, replay func()) {
			s := newShop(t, 1)
			queue := s.queue(dlq.Config{})
			s.publish("a1 b1")
			s.serve(queue, bookBut("a1"))
			require.Equal(t, "b1", s.ledger())
			s.requireParked("a1", "declined")
			return s, queue, func() {
				options := dlq.ProcessOptions{Edit: c.edit}
				if c.inOperator {
					options.Handler = through(s.inbox(inbox.Config{}), book)
				}
				s.process(queue, options)
				s.serve(queue, book) // The replay goes first, and the live record follows it.
				s.requireParked("", "")
			}
		}
		t.Run(name+" comes first", func(t *testing.T) {
			s, _, replay := park(t)
			replay()
			require.Equal(t, "b1 "+c.replayed, s.ledger())
		})
		t.Run(name+" comes second", func(t *testing.T) {
			s, queue, replay := park(t)
			s.liveOnly(queue, book)
			replay()
			require.Equal(t, "b1 a1", s.ledger())
		})
	}
}

func TestEditThatCannotBeToldFromAnotherRecordIsRefused(t *testing.T) {
	s := newShop(t, 1)
	queue := s.queue(dlq.Config{})
	s.write(record{value: "a1"})
	s.serve(queue, bookBut("a1"))
	s.process(queue, dlq.ProcessOptions{Edit: editTo("a9"), Handler: through(s.box, book)})
	s.serve(queue, book)
	require.Equal(t, "a9", s.ledger())
	s.requireParked("a1", "without a common UUID")
}

func TestReplayIsNotSkippedForAnotherLogsRecord(t *testing.T) {
	s := newShop(t, 1)
	queue := s.queue(dlq.Config{})
	s.write(recordsOf("a1", record{at: newYear})...)
	s.serve(queue, book)
	s.recreate()
	s.write(recordsOf("b1", record{at: newYear})...)
	s.serve(queue, bookBut("b1"))
	require.Equal(t, 1, s.process(queue, dlq.ProcessOptions{Handler: through(s.box, book)}).Failed)
	s.requireParked("b1", "cannot tell whether")

	s.liveOnly(queue, book)
	require.Equal(t, 1, s.process(queue, dlq.ProcessOptions{Handler: through(s.box, book)}).Resolved)
	require.Equal(t, "a1 b1", s.ledger())
}

func TestProcessNeedsAHandlersNameWhereThereWereSeveral(t *testing.T) {
	s := newShop(t, 1)
	queue := s.queue(dlq.Config{})
	s.publish("a1")
	s.route(plain, s.handler("audit", func(*message.Message) error { return nil }), s.box.Middleware)
	s.serve(queue, bookBut("a1"))
	s.process(queue, dlq.ProcessOptions{Handler: through(s.box, book)})
	s.requireParked("a1", `["audit" "charge"]; set Config.Handler`)

	s.process(queue, dlq.ProcessOptions{Handler: through(s.inbox(inbox.Config{Handler: "charge"}), book)})
	s.serve(queue, book)
	require.Equal(t, "a1", s.ledger())
	s.requireParked("", "")
}

func TestProcessThatAnotherHandlerCallsNotesUnderTheEntrysHandler(t *testing.T) {
	s := newShop(t, 1)
	queue := s.queue(dlq.Config{})
	s.publish("a1")
	s.serve(queue, bookBut("a1"))
	s.route(plain, s.handler("operator", func(msg *message.Message) error {
		_, err := queue.Process(msg.Context(), dlq.Query{All: true}, dlq.ProcessOptions{Handler: through(s.box, book)})
		return err
	}))
	s.serve(queue, book)
	require.Equal(t, "a1", s.ledger())
}

func TestHeldKeyIsReleasedOnceAndInOrder(t *testing.T) {
	s := newShop(t, 1)
	queue := s.queue(dlq.Config{HoldKeys: true})
	config := millrace.SubscriberConfig{ConsumerModel: millrace.KeyConcurrent, DeadLetters: queue}
	s.publish("a1 a2 b1 a3 a4")
	s.consume(config, bookBut("a2"), queue.Middleware, s.box.Middleware)
	require.Equal(t, "a1", s.ledgerOf("a"))
	s.requireParked("a2 a3 a4", "declined")

	s.process(queue, dlq.ProcessOptions{})
	for range 2 {
		s.consume(config, book, queue.Middleware, s.box.Middleware)
	}
	require.Equal(t, "a1 a2 a3 a4", s.ledgerOf("a"))
	require.Equal(t, "b1", s.ledgerOf("b"))
	s.requireParked("", "")
}

func TestQueueInsideTheInboxDoesNotGetItsDeadLetterNoted(t *testing.T) {
	s := newShop(t, 1)
	queue := s.queue(dlq.Config{})
	s.publish("a1")
	err := s.firstError(func(msg *message.Message) error {
		_, err := s.box.Middleware(queue.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, bookBut("a1")(msg) }))(msg)
		return err
	})
	require.ErrorContains(t, err, "add the queue's middleware first")
	s.process(queue, dlq.ProcessOptions{Handler: through(s.box, book)})
	require.Equal(t, "a1", s.ledger())
}
