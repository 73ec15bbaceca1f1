package store

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/statelog"
)

// Reader keeps a ledger up with the topics. Its requests end when its context
// does. With, WithWhole and Loader are safe beside any call; the other methods must not run concurrently.
type Reader struct {
	config Config
	client *statelog.Client
	// OnKey, which may be nil, sees each fact's key in order, and whether the record is a tombstone.
	OnKey func(key format.Key, deleted bool)
	// OnFact and OnAction, which may be nil, see the queue's facts and every action, in order. A tombstone is an action without targets.
	OnFact   func(format.Fact)
	OnAction func(format.Action)

	queue, state statelog.TopicInfo
	hasState     bool
	facts        statelog.Position
	letters      map[int32]statelog.Position
	beforeLoss   *ledger.Ledger // the ledger as it was when the state topic was truncated, or nil

	mu        sync.Mutex
	ledger    *ledger.Ledger
	rereading bool
}

// NewReader does not connect. Close must follow.
func NewReader(ctx context.Context, config Config) *Reader {
	return &Reader{config: config, client: statelog.NewClient(ctx, config.Config), ledger: ledger.New(""), letters: map[int32]statelog.Position{}}
}

// AwaitTransactions is statelog.Client.AwaitTransactions.
func (r *Reader) AwaitTransactions() { r.client.AwaitTransactions() }

// Close frees the Reader. Nothing may be using it any more.
func (r *Reader) Close() { r.client.Close() }

// With lends the ledger, which must not be kept: a recreated topic gets a new one.
func (r *Reader) With(use func(*ledger.Ledger)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	use(r.ledger)
}

// Status returns what has become of a letter.
func (r *Reader) Status(id format.ID) ledger.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ledger.Status(id)
}

// WithWhole is With, but does nothing and returns false from when the Reader has started afresh until Reread.
func (r *Reader) WithWhole(use func(*ledger.Ledger)) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.rereading {
		use(r.ledger)
	}
	return !r.rereading
}

// Rereading reports whether WithWhole would do nothing. It is safe beside any call.
func (r *Reader) Rereading() bool { return !r.WithWhole(func(*ledger.Ledger) {}) }

// Reread says that the topics have been read to their ends.
func (r *Reader) Reread() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.rereading = false
}

// Ends returns the ends of the queue's partitions. Call Locate first.
func (r *Reader) Ends() (map[int32]int64, error) {
	topic := r.config.Topic
	ends, err := r.client.Ends(topic, r.queue.Partitions)
	if err != nil {
		return nil, err
	}
	for partition, end := range ends {
		if end < r.letters[partition].Next {
			return nil, r.noteChange(topic, &logread.Changed{At: end})
		}
	}
	return ends, nil
}

// ReadState reads the facts to their end. Call Locate first.
func (r *Reader) ReadState() error {
	r.hasState = r.state.Partitions > 0
	if r.hasState {
		topic := r.config.stateTopic()
		if err := r.client.Follow(topic, 0, &r.facts, r.applyRecords); err != nil {
			return r.noteChange(topic, err)
		}
	}
	// The starts are read after the facts, since Prune deletes the facts after their letters.
	return r.ReadStarts()
}

// ReadStarts learns how far the queue is pruned.
func (r *Reader) ReadStarts() error {
	for partition := range r.queue.Partitions {
		start, err := r.client.Start(r.config.Topic, partition)
		if err != nil {
			return err
		}
		r.With(func(l *ledger.Ledger) { l.Trim(partition, start) })
	}
	return nil
}

func (r *Reader) applyRecords(records []sarama.ConsumerMessage) error {
	facts, err := r.decodeFacts(records)
	r.Apply(facts)
	return err
}

// Apply gives the ledger facts that the broker has confirmed. It is safe beside any call.
func (r *Reader) Apply(facts []format.Fact) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range facts {
		r.ledger.Apply(f)
	}
}

func (r *Reader) decodeFacts(records []sarama.ConsumerMessage) ([]format.Fact, error) {
	facts := make([]format.Fact, 0, len(records))
	for i := range records {
		record := &records[i]
		var err error
		if key, ok := format.ParseKey(record.Key); ok {
			facts, err = r.appendFact(facts, key, record)
		} else if r.OnAction != nil {
			err = r.showAction(record)
		}
		if errors.Is(err, format.ErrNewer) {
			return nil, fmt.Errorf("topic %q, offset %d: %w", record.Topic, record.Offset, err)
		}
		if err != nil {
			r.config.Logger.Error("A damaged record in the state topic is ignored", err, watermill.LogFields{"offset": record.Offset, "key": string(record.Key)})
		}
	}
	return facts, nil
}

// appendFact passes over tombstones: they are for pruned letters, and the log's start already shows those.
func (r *Reader) appendFact(facts []format.Fact, key format.Key, record *sarama.ConsumerMessage) ([]format.Fact, error) {
	if r.OnKey != nil {
		r.OnKey(key, record.Value == nil)
	}
	if record.Value == nil || key.Topic != r.QueueID() {
		return facts, nil
	}
	f, err := format.DecodeFact(key, record)
	if err != nil {
		return facts, err
	}
	if r.OnFact != nil {
		r.OnFact(f)
	}
	return append(facts, f), nil
}

func (r *Reader) showAction(record *sarama.ConsumerMessage) (err error) {
	key, ok := format.ParseActionKey(record.Key)
	action := format.Action{ActionKey: key}
	if ok && record.Value != nil {
		action, err = format.DecodeAction(key, record.Value)
	}
	if ok && err == nil {
		r.OnAction(action)
	}
	return err
}

// HasState reports whether the last ReadState found a state topic to read.
func (r *Reader) HasState() bool { return r.hasState }

// Mark returns how far ReadState has come.
func (r *Reader) Mark() statelog.Mark { return statelog.Mark{Next: r.facts.Next, Exists: r.HasState()} }

// AwaitFacts is statelog.Client.Await for the state topic.
func (r *Reader) AwaitFacts(mark statelog.Mark) error {
	return r.client.Await(r.config.stateTopic(), mark)
}

// Exists returns an error unless the topic exists.
func (r *Reader) Exists(topic string) error {
	infos, err := r.client.Describe(topic)
	if err == nil && infos[topic].Partitions == 0 {
		return fmt.Errorf("topic %q does not exist", topic)
	}
	return err
}
