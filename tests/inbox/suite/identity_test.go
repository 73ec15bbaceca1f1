package suite

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/inbox"
)

// newYear is the timestamp of records that a backfill has written.
var newYear = time.UnixMilli(1767225600000)

func TestEachGroupAndHandlerHasItsOwnNotes(t *testing.T) {
	s := newShop(t, 1)
	s.publish("a1")
	as := func(entry string) message.NoPublishHandlerFunc {
		return func(msg *message.Message) error { return enter(msg.Context(), entry) }
	}
	s.route(plain, s.handler("charge", as("charged")), s.box.Middleware)
	s.route(plain, s.handler("ship", as("shipped")), s.box.Middleware)
	s.route(millrace.SubscriberConfig{ConsumerGroup: s.group + "-audit"}, s.handler("charge", as("audited")), s.box.Middleware)
	s.route(plain, s.handler("bill", as("renamed")), s.inbox(inbox.Config{Handler: "charge"}).Middleware)
	require.Equal(t, "charged shipped audited", s.ledger())
}

func TestRecreatedTopicIsNotTakenForTheOldOne(t *testing.T) {
	t.Parallel()
	logs := map[string]struct{ old, new []record }{
		"the same records, written later": {
			[]record{{value: "a1", uuid: "1", at: newYear}}, []record{{value: "a1", uuid: "1", at: newYear.Add(time.Millisecond)}},
		},
		"other values at the same time": {
			[]record{{value: "a1", uuid: "1", at: newYear}}, []record{{value: "a2", uuid: "1", at: newYear}},
		},
		"other UUIDs at the same time": {recordsOf("a1 a2", record{at: newYear}), recordsOf("a1 a2 a3", record{at: newYear})},
	}
	for name, log := range logs {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, 1)
			var want []string
			for i, records := range [][]record{log.old, log.new} {
				if i > 0 {
					s.recreate()
				}
				s.write(records...)
				for _, r := range records {
					want = append(want, r.value)
				}
				s.consume(plain, book, s.box.Middleware)
				require.Equal(t, strings.Join(want, " "), s.ledger())
				s.consumeBatches(inBatches, s.box.BatchMiddleware(each(book)))
				require.Equal(t, strings.Join(want, " "), s.ledger())
			}
		})
	}
}

// A log that was cut and has grown again begins as it did, and then has other records at the old offsets.
func TestTruncatedLogRunsOnlyItsNewRecords(t *testing.T) {
	s := newShop(t, 1)
	records := recordsOf("a1 a2 a3 b1 b2", record{at: newYear})
	s.write(records[:3]...)
	s.consume(plain, book, s.box.Middleware)
	s.recreate()
	s.write(records[0], records[3], records[4])
	s.consumeBatches(inBatches, s.box.BatchMiddleware(each(book)))
	require.Equal(t, "a1 a2 a3 b1 b2", s.ledger())
}

func TestKeyDropsAMessageThatWasPublishedTwice(t *testing.T) {
	s := newShop(t, 1)
	box := s.inbox(inbox.Config{Key: byPayload})
	s.publish("a1 a2 a1")
	s.consume(plain, book, box.Middleware)
	s.publish("a3 a2 a3 a4")
	var calls []int
	s.consumeBatches(inBatches, box.BatchMiddleware(func(ctx context.Context, msgs []*message.Message) error {
		calls = append(calls, len(msgs))
		return each(book)(ctx, msgs)
	}))
	require.Equal(t, "a1 a2 a3 a4", s.ledger())
	require.Equal(t, []int{2}, calls)
}

func TestAnyBytesServeAsAKey(t *testing.T) {
	s := newShop(t, 1)
	long := strings.Repeat("long", 5000)
	keys := []string{`'); DROP TABLE ledger; --`, `"\`, "$1 ?1 {notes}", "<ü>\u2028😀", "\x00", "\x00\x00", "\xff", "\xfe", "1", "1.0", "A", "a", "a ", long, long + "er"}
	runs := 0
	h := through(s.inbox(inbox.Config{Key: byPayload, Handler: `o'clock"; --`}), func(*message.Message) error { runs++; return nil })
	for range 2 {
		for _, key := range keys {
			require.NoError(t, h(message.NewMessage("", []byte(key)))) // With a Key, any subscriber's messages will do.
		}
		require.Equal(t, len(keys), runs)
	}
	require.ErrorContains(t, h(message.NewMessage("", nil)), "empty key")

	failing := s.inbox(inbox.Config{Key: func(*message.Message) (string, error) { return "a", errDeclined }})
	require.ErrorIs(t, through(failing, book)(message.NewMessage("", nil)), errDeclined)
}
