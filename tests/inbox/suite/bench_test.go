//go:build postgres

package suite

import (
	"context"
	"crypto/rand"
	"database/sql"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/inbox"
)

const benchAccounts = 1000

// effect is the work that both sides of the benchmark do in their transaction.
type effect func(context.Context, *sql.Tx, []*message.Message) error

func accountOf(msg *message.Message) int {
	account, _ := strconv.Atoi(string(msg.Payload))
	return account
}

func updateEach(ctx context.Context, tx *sql.Tx, msgs []*message.Message) error {
	for _, msg := range msgs {
		if _, err := tx.ExecContext(ctx, `UPDATE balances SET balance = balance + 1 WHERE account = $1`, accountOf(msg)); err != nil {
			return err
		}
	}
	return nil
}

func updateAll(ctx context.Context, tx *sql.Tx, msgs []*message.Message) error {
	accounts := make([]int, len(msgs))
	for i, msg := range msgs {
		accounts[i] = accountOf(msg)
	}
	_, err := tx.ExecContext(ctx, `UPDATE balances SET balance = balance + n FROM (SELECT a, count(*) AS n FROM unnest($1::int[]) AS a GROUP BY a) AS paid WHERE account = a`, accounts)
	return err
}

func byInbox(box *inbox.Inbox, work effect, inBatches bool) millrace.BatchHandlerFunc {
	h := func(ctx context.Context, msgs []*message.Message) error {
		tx, _ := inbox.TxFromCtx(ctx)
		return work(ctx, tx, msgs)
	}
	if inBatches {
		return box.BatchMiddleware(h)
	}
	single := through(box, func(msg *message.Message) error { return h(msg.Context(), []*message.Message{msg}) })
	return func(_ context.Context, msgs []*message.Message) error { return single(msgs[0]) }
}

// BenchmarkInbox reads one topic in turns with the inbox, with the same SQL written by hand, and with the least SQL that would do.
// It reports the medians of each round's ratios.
func BenchmarkInbox(b *testing.B) {
	for _, c := range []struct {
		name     string
		config   millrace.SubscriberConfig
		work     effect
		messages int
	}{
		{"one at a time", plain, updateEach, 1000},
		{"8 in flight", millrace.SubscriberConfig{ConsumerModel: millrace.KeyConcurrent, MaxInFlight: 8}, updateEach, 3000},
		{"batches, a statement a message", inBatches, updateEach, 10_000},
		{"batches, a statement a batch", inBatches, updateAll, 20_000},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := newShop(b, 1)
			s.exec(`CREATE TABLE seen (consumer_group TEXT, topic TEXT, part INT, place BIGINT, at TIMESTAMPTZ DEFAULT now(), PRIMARY KEY (consumer_group, topic, part, place))`)
			s.exec(`CREATE TABLE balances (account INT PRIMARY KEY, balance BIGINT)`)
			s.exec(`INSERT INTO balances SELECT generate_series(0, $1 - 1), 0`, benchAccounts)
			msgs := make([]*message.Message, c.messages)
			for i := range msgs {
				msgs[i] = message.NewMessage(watermill.NewUUID(), []byte(strconv.Itoa(i%benchAccounts)))
				millrace.SetKey(msgs[i], msgs[i].Payload)
			}
			s.Publish(s.topic, msgs...)

			sides := []millrace.BatchHandlerFunc{
				byInbox(s.box, c.work, c.config.BatchConsumerConfig != nil), byHand(s.db, sameSQL, c.work), byHand(s.db, leastSQL, c.work),
			}
			var rates [3][]float64
			var ofSame, ofLeast []float64
			for round := 0; b.Loop(); round++ {
				for turn := range sides {
					side := (round + turn) % len(sides)
					rates[side] = append(rates[side], s.rate(c.config, sides[side], c.messages))
				}
				ofSame, ofLeast = append(ofSame, rates[0][round]/rates[1][round]), append(ofLeast, rates[0][round]/rates[2][round])
			}
			require.Equal(b, len(sides)*len(ofSame)*c.messages, s.number(`SELECT sum(balance) FROM balances`))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(rates[0]), "messages/s")
			b.ReportMetric(median(ofSame), "of-same-SQL")
			b.ReportMetric(median(ofLeast), "of-least-SQL")
		})
	}
}

// rate reads the topic in a new group, and returns the messages a second from the first call's start to the last one's end.
func (s *shop) rate(config millrace.SubscriberConfig, h millrace.BatchHandlerFunc, messages int) float64 {
	s.exec(`VACUUM balances`)
	config.ConsumerGroup = "billing-" + rand.Text()[:6]
	began := sync.OnceValue(time.Now)
	var done, took atomic.Int64
	timed := func(ctx context.Context, msgs []*message.Message) error {
		start := began()
		err := h(ctx, msgs)
		if err == nil && done.Add(int64(len(msgs))) == int64(messages) {
			took.Store(int64(time.Since(start)))
		}
		return err
	}
	if config.BatchConsumerConfig != nil {
		s.consumeBatches(config, timed)
	} else {
		s.consume(config, func(msg *message.Message) error { return timed(msg.Context(), []*message.Message{msg}) })
	}
	return float64(messages) / time.Duration(took.Load()).Seconds()
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
