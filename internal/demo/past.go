package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/conn"
)

// trouble is one cause of the past day's dead letters.
type trouble struct {
	count, attempts int
	// hoursAgo draws the time of one failure.
	hoursAgo func() float64
	// spoil may change the order so that it still fails. Otherwise it returns the error that the order once had.
	spoil func(*draft) error
}

// allDay leaves out the last hour, so that its cause does not count as growing.
func allDay() float64 { return 1 + 23*rand.Float64() }

func around(hours, spread float64) float64 { return hours + spread*(rand.Float64()-rand.Float64()) }

const testCustomer = "cus-load-test"

var troubles = []trouble{
	{1240, 3, func() float64 { return around(9, 1.5) }, func(o *draft) error {
		return fmt.Errorf(`charge %s: Post "https://bank.example/v1/charges": dial tcp 192.0.2.%d:443: connect: connection refused`, o.ID, 10+rand.IntN(4))
	}},
	{860, 3, func() float64 { return 4 * (1 - math.Sqrt(rand.Float64())) }, func(o *draft) error {
		o.Country = untaxedCountry
		return nil
	}},
	{410, 1, allDay, func(o *draft) error {
		if rand.IntN(3) == 0 {
			o.Card = o.Card[:len(o.Card)-4] + "0002"
		}
		return declined(o.ID)
	}},
	{230, 3, func() float64 { return around(pick(6.0, 14, 22), 0.6) }, func(o *draft) error {
		return fmt.Errorf("store invoice for %s: ERROR: deadlock detected (SQLSTATE 40P01)", o.ID)
	}},
	{120, 1, func() float64 { return around(17, 2.5) }, func(o *draft) error {
		o.Total = strings.ReplaceAll(fmt.Sprintf("%.2f", o.Total), ".", ",")
		return nil
	}},
	{45, 1, func() float64 { return 2 + 21*rand.Float64() }, func(o *draft) error {
		o.Currency = "EURO"
		return nil
	}},
	{25, 1, func() float64 { return around(20, 0.2) }, func(o *draft) error {
		o.Customer, o.Currency = testCustomer, "XTS"
		return nil
	}},
}

// One failed order in followedOneIn has later events, which are held behind it.
const followedOneIn = 60

// letter is a dead letter of the past day. A held one has no failure.
type letter struct {
	key      string
	msg      *message.Message
	at       time.Time
	failure  error
	attempts int
}

// pastLetters returns the day's dead letters, oldest first. Their orders are numbered from 0, and none as high as their count.
func pastLetters(now time.Time) (letters []letter) {
	type failure struct {
		trouble
		ago time.Duration
	}
	var failures []failure
	for _, t := range troubles {
		for range t.count {
			failures = append(failures, failure{t, time.Duration(t.hoursAgo() * float64(time.Hour))})
		}
	}
	slices.SortFunc(failures, func(a, b failure) int { return cmp.Compare(b.ago, a.ago) })
	for number, f := range failures {
		o := newOrder(number)
		once := f.spoil(&o)
		msg := messageOf(o)
		letters = append(letters, letter{o.ID, msg, now.Add(-f.ago), cmp.Or(once, bill(msg)), f.attempts})
		if number%followedOneIn == 0 && f.ago > time.Minute && o.Customer != testCustomer {
			for i, event := range []string{"amended", "confirmed"} {
				o.Event = event
				letters = append(letters, letter{key: o.ID, msg: messageOf(o), at: now.Add(time.Duration(i+1)*20*time.Second - f.ago)})
			}
		}
	}
	slices.SortStableFunc(letters, func(a, b letter) int { return a.at.Compare(b.at) })
	return letters
}

// writePast writes the letters' orders and then the letters, and commits the store's groups past those orders.
// A queue parks only at the present time, so the letters are written in the format of docs/dead-letter-format.md.
func (s *store) writePast(ctx context.Context, letters []letter) (err error) {
	ctx, cancel := conn.Within(ctx, 3*silence)
	defer cancel()
	config := conn.NewLifetime(ctx, saramaConfig()).Config
	config.Producer.Return.Successes, config.Producer.RequiredAcks, config.Net.MaxOpenRequests = true, sarama.WaitForAll, 1
	config.Producer.Retry.Max = 20 // The topics are new, and may have no leaders yet.
	client, err := sarama.NewClient(s.brokers, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close()) }()
	producer, err := sarama.NewSyncProducerFromClient(client)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, producer.Close()) }()

	records := make([]*sarama.ProducerMessage, len(letters))
	for i, l := range letters {
		if records[i], err = (millrace.DefaultMarshaler{}).Marshal(s.storeTopic(), l.msg); err != nil {
			return err
		}
		records[i].Key, records[i].Timestamp = sarama.StringEncoder(l.key), l.at.Add(-time.Second)
	}
	if err := producer.SendMessages(records); err != nil {
		return err
	}
	ends := map[int32]sarama.OffsetAndMetadata{}
	for i, record := range records {
		ends[record.Partition] = sarama.OffsetAndMetadata{Offset: record.Offset + 1, LeaderEpoch: -1}
		records[i] = s.parked(letters[i], record)
	}
	if err := producer.SendMessages(records); err != nil {
		return err
	}

	admin, err := sarama.NewClusterAdminFromClient(client) // Closing the client closes it.
	if err != nil {
		return err
	}
	for _, group := range []string{s.billingGroup(), s.emailGroup()} {
		if _, err := admin.AlterConsumerGroupOffsets(group, map[string]map[int32]sarama.OffsetAndMetadata{s.storeTopic(): ends}, nil); err != nil {
			return err
		}
	}
	return nil
}

// parked returns the dead letter of a record that has been written.
func (s *store) parked(l letter, source *sarama.ProducerMessage) *sarama.ProducerMessage {
	record := &sarama.ProducerMessage{Topic: s.storeQueue(), Key: source.Key, Value: source.Value, Headers: slices.Clone(source.Headers), Timestamp: l.at}
	add := func(name string, value any) {
		record.Headers = append(record.Headers, sarama.RecordHeader{Key: []byte("millrace-dlq-" + name), Value: fmt.Append(nil, value)})
	}
	add("version", 1)
	add("topic", source.Topic)
	add("partition", source.Partition)
	add("offset", source.Offset)
	add("timestamp", source.Timestamp.UnixMilli())
	add("group", s.billingGroup())
	add("handler", billingHandler)
	add("replayable", true)
	add("holds-key", true)
	add("failed-at", l.at.UTC().Format(time.RFC3339Nano))
	if l.failure == nil {
		add("held", true)
	} else {
		add("attempts", l.attempts)
		add("error", l.failure)
	}
	return record
}
