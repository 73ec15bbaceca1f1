package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/produce"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/tasks"
)

// Writer writes with a producer of its own, and connects at its first write.
// Success means that the broker has confirmed. It is safe for concurrent use.
type Writer struct {
	config Config
	tasks  *tasks.Group
	client *statelog.Client

	creating   tasks.Lock // held while one of the queue's own topics is opened
	connecting tasks.Lock // guards producer
	producer   *produce.Producer

	partitions sync.Map                       // topic to int32; dropped after a failure, as the topic may be gone
	state      atomic.Pointer[format.TopicID] // the state topic that was last seen; nil before the first
	cluster    atomic.Pointer[uint32]         // nil until clusterID has asked
}

// NewWriter returns a Writer whose requests fail once the task group has ended.
func NewWriter(group *tasks.Group, config Config) *Writer {
	return &Writer{config: config, tasks: group, client: statelog.NewClient(group.Context(), config.Config), creating: tasks.NewLock(), connecting: tasks.NewLock()}
}

// Close frees the Writer, once its task group has ended and been waited for.
func (w *Writer) Close() {
	if w.producer != nil {
		_ = w.producer.Close() // The end of the task group has closed the producer's sockets already.
	}
	w.client.Close()
}

// Open makes sure that a topic can be written to, and returns its number of partitions.
func (w *Writer) Open(ctx context.Context, topic string) (int32, error) {
	if n, ok := w.partitions.Load(topic); ok {
		return n.(int32), nil
	}
	ctx, cancel := conn.Within(ctx, w.config.Patience())
	defer cancel()
	n, err := tasks.Await(ctx, w.tasks, func() (int32, error) { return w.prepare(ctx, topic) })
	if err != nil && errors.Is(context.Cause(ctx), err) {
		err = statelog.About(topic, conn.NameBrokers(w.config.Brokers, err))
	}
	return n, err
}

// prepare does the work of Open, and remembers a success.
func (w *Writer) prepare(ctx context.Context, topic string) (int32, error) {
	// The queue's own topics may have to be created, which one caller does for all. Any other topic must not hold that up.
	if w.config.IsOwn(topic) {
		if err := w.creating.Lock(ctx); err != nil {
			return 0, err
		}
		defer w.creating.Unlock()
		if n, ok := w.partitions.Load(topic); ok {
			return n.(int32), nil
		}
	}
	n, err := w.open(topic)
	if err != nil {
		return 0, err
	}
	if topic == w.config.Topic { // The state topic is created too, so that an operator needs no right to create it.
		if _, err := w.open(w.config.stateTopic()); err != nil {
			w.config.Logger.Error("Messages can be parked, but not yet ignored or processed", err, nil)
		}
	}
	if err := w.connect(ctx); err != nil {
		return 0, err
	}
	w.partitions.Store(topic, n)
	return n, nil
}

// connect starts the producer, unless it is running.
func (w *Writer) connect(ctx context.Context) (err error) {
	if err := w.connecting.Lock(ctx); err != nil {
		return err
	}
	defer w.connecting.Unlock()
	if w.producer != nil {
		return nil
	}
	config := *w.config.Sarama
	config.Producer.Partitioner = sarama.NewManualPartitioner
	if w.producer, err = produce.New(w.tasks.Context(), w.config.Brokers, &config, nil, w.config.Logger); err != nil {
		return conn.NameBrokers(w.config.Brokers, err)
	}
	return nil
}

func (w *Writer) open(topic string) (int32, error) {
	info, err := w.openTopic(topic)
	if topic == w.config.stateTopic() {
		w.SawState(format.TopicID(info.ID))
	}
	return info.Partitions, err
}

// SawState notes the id of the present state topic, which the next letters will name. It ignores "".
func (w *Writer) SawState(id format.TopicID) {
	if id != "" {
		w.state.Store(&id)
	}
}

// MissState notes that the state topic seems to be gone, so that the Writer opens that topic again before the next fact.
func (w *Writer) MissState() { w.partitions.Delete(w.config.stateTopic()) }

// Reopen is Open for a topic that may have been deleted since.
func (w *Writer) Reopen(ctx context.Context, topic string) error {
	w.partitions.Delete(topic)
	_, err := w.Open(ctx, topic)
	return err
}

// send returns each record's error, or nil if all were written. Call Open first.
func (w *Writer) send(ctx context.Context, topic string, records ...*sarama.ProducerMessage) []error {
	for _, record := range records {
		record.Topic = topic
	}
	ctx, cancel := conn.Within(ctx, w.config.Patience())
	defer cancel()
	errs := w.producer.Send(ctx, records)
	for i, err := range errs {
		switch {
		case err == nil:
		case ctx.Err() != nil:
			errs[i] = statelog.About(topic, fmt.Errorf("%w; the write may yet arrive", context.Cause(ctx)))
		default:
			w.partitions.Delete(topic)
			errs[i] = statelog.About(topic, conn.NameBrokers(w.config.Brokers, err))
		}
	}
	return errs
}

// Length returns how many offsets the queue's topic spans. It reads no state. Call Open first.
func (w *Writer) Length() (n int, err error) {
	topic := w.config.Topic
	w.checkState()
	infos, err := w.client.Describe(topic)
	if err != nil {
		return 0, err
	}
	if infos[topic].Partitions == 0 {
		w.partitions.Delete(topic)
	}
	ends, err := w.client.Ends(topic, infos[topic].Partitions)
	if err != nil {
		return 0, err
	}
	for partition, end := range ends {
		start, err := w.client.Start(topic, partition)
		if err != nil {
			return 0, err
		}
		n += int(max(0, end-start))
	}
	return n, nil
}

// checkState keeps letters from naming a state topic that is gone. Parking does not depend on it.
func (w *Writer) checkState() {
	topic := w.config.stateTopic()
	var infos map[string]statelog.TopicInfo
	if w.client.Once(func(k *conn.Client) (err error) {
		infos, err = statelog.AskAbout(k, []string{topic})
		return err
	}) != nil {
		return
	}
	w.SawState(format.TopicID(infos[topic].ID))
	if infos[topic].ID == "" && w.state.Swap(nil) != nil {
		w.MissState()
		w.partitions.Delete(w.config.Topic) // The next letter then opens both topics again.
	}
}

// Change stores facts. It returns those that are confirmed, with their offsets, also beside an error.
func (w *Writer) Change(ctx context.Context, change ledger.Change) (confirmed []format.Fact, err error) {
	now := time.Now()
	for _, facts := range [][]format.Fact{change.First, change.Then} {
		records := make([]*sarama.ProducerMessage, len(facts))
		for i, f := range facts {
			if records[i], err = f.Encode(now); err != nil {
				return confirmed, err
			}
		}
		errs := w.sendState(ctx, records)
		for i, f := range facts {
			if errs == nil || errs[i] == nil {
				f.Offset, f.At = records[i].Offset, now
				confirmed = append(confirmed, f)
			}
		}
		if errs != nil {
			return confirmed, cmp.Or(errs...)
		}
	}
	return confirmed, nil
}

// Record stores actions in the history.
func (w *Writer) Record(ctx context.Context, actions []format.Action) (err error) {
	records := make([]*sarama.ProducerMessage, len(actions))
	for i, a := range actions {
		if records[i], err = a.Encode(); err != nil {
			return err
		}
	}
	return cmp.Or(w.sendState(ctx, records)...)
}

// Forget writes tombstones.
func (w *Writer) Forget(ctx context.Context, keys []string) error {
	records := make([]*sarama.ProducerMessage, len(keys))
	for i, key := range keys {
		records[i] = &sarama.ProducerMessage{Key: sarama.StringEncoder(key)}
	}
	return cmp.Or(w.sendState(ctx, records)...)
}

// sendState tries once more if the topic is not the log that the producer last wrote to. A fact may be stored twice.
func (w *Writer) sendState(ctx context.Context, records []*sarama.ProducerMessage) []error {
	if len(records) == 0 {
		return nil
	}
	send := func() []error {
		if err := w.OpenState(ctx); err != nil {
			return slices.Repeat([]error{err}, len(records))
		}
		return w.send(ctx, w.config.stateTopic(), records...)
	}
	errs := send()
	if len(errs) > 0 && ctx.Err() == nil && !slices.ContainsFunc(errs, func(err error) bool { return !refusedByAnotherLog(err) }) {
		return send()
	}
	return errs
}

func refusedByAnotherLog(err error) bool {
	return errors.Is(err, sarama.ErrUnknownTopicOrPartition) || errors.Is(err, sarama.ErrOutOfOrderSequenceNumber) ||
		errors.Is(err, sarama.ErrUnknownProducerID) || errors.Is(err, produce.ErrStopped)
}

// OpenState is Open for the state topic.
func (w *Writer) OpenState(ctx context.Context) error {
	_, err := w.Open(ctx, w.config.stateTopic())
	return err
}
