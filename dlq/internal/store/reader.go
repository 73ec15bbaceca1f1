package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/retry"
)

const (
	fetchBytes = 1 << 20
	// longPoll is how long the broker holds a fetch of the state topic when there is no news.
	longPoll = 5 * time.Second
	// missingPoll is how often a state topic that does not exist is looked for.
	missingPoll = 500 * time.Millisecond
)

// ErrReplaced means that the IDs in use belong to a topic that is gone.
var ErrReplaced = errors.New("the topic was deleted or recreated meanwhile")

// Reader keeps a ledger up with the topics. Its requests end when its context
// does. With and Loader are safe beside any call; the other methods take turns.
type Reader struct {
	client *client
	// OnKey, which may be nil, sees each fact's key in order, and whether the record is a tombstone.
	OnKey func(key format.Key, deleted bool)

	queue, state topicInfo
	hasState     bool
	nextFact     int64
	nextLetter   map[int32]int64

	mu     sync.Mutex
	ledger *ledger.Ledger
}

// NewReader does not connect. Close must follow.
func NewReader(ctx context.Context, config Config) *Reader {
	return &Reader{client: newClient(ctx, config), ledger: ledger.New(""), nextLetter: map[int32]int64{}}
}

// Close frees the Reader. Nothing may be using it any more.
func (r *Reader) Close() { r.client.close() }

// With lends the ledger, which must not be kept: a recreated topic gets a new one.
func (r *Reader) With(use func(*ledger.Ledger)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	use(r.ledger)
}

// Status is the ledger's.
func (r *Reader) Status(id format.ID) ledger.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ledger.Status(id)
}

// Locate finds the topics, and starts afresh if one was replaced. It reports whether one
// was, or is gone. For that it keeps the ledger: the broker may only be behind.
func (r *Reader) Locate() (replaced bool, err error) {
	config := r.client.config
	infos, err := r.client.describe(config.Topic, config.stateTopic())
	if err != nil {
		return false, err
	}
	queue, state := infos[config.Topic], infos[config.stateTopic()]
	replaced = queue.id == "" && r.queue.id != "" || state.id == "" && r.state.id != ""
	queue.id, state.id = cmp.Or(queue.id, r.queue.id), cmp.Or(state.id, r.state.id)
	if r.queue.id == "" {
		r.With(func(l *ledger.Ledger) { l.Name(queue.id) }) // it keeps the letters that this process has told it of
		if r.queue.id = queue.id; queue.id != "" {
			r.nextFact = 0 // any that were read had no topic to apply to
		}
	}
	if queue.id != r.queue.id || state.id != r.state.id && r.state.id != "" {
		replaced = r.queue.id != ""
		r.nextFact, r.nextLetter = 0, map[int32]int64{}
		r.mu.Lock()
		r.ledger = ledger.New(queue.id)
		r.mu.Unlock()
	}
	r.queue, r.state = queue, state
	return replaced, nil
}

// Lopsided reports whether Locate has found just one of the two topics.
func (r *Reader) Lopsided() bool { return (r.queue.partitions > 0) != (r.state.partitions > 0) }

// Confirm is Locate for a caller that holds IDs.
func (r *Reader) Confirm() error {
	replaced, err := r.Locate()
	if replaced {
		return about(r.client.config.Topic, ErrReplaced)
	}
	return err
}

// Ends returns the ends of the queue's partitions. Locate comes first.
func (r *Reader) Ends() (map[int32]int64, error) {
	return r.client.ends(r.client.config.Topic, r.queue.partitions)
}

// ReadState reads the facts to their end. Locate comes first.
func (r *Reader) ReadState() error {
	r.hasState = r.state.partitions > 0
	// Twice: compaction during the first pass may drop a fact for a newer one beyond its end.
	for range 2 {
		from := r.nextFact
		if err := r.readFacts(); err != nil {
			return err
		}
		if r.nextFact == from {
			break
		}
	}
	// After the facts, since Prune deletes them after the letters.
	return r.ReadStarts()
}

// ReadStarts learns how far the queue is pruned.
func (r *Reader) ReadStarts() error {
	for partition := range r.queue.partitions {
		start, err := r.client.start(r.client.config.Topic, partition)
		if err != nil {
			return err
		}
		r.With(func(l *ledger.Ledger) { l.Trim(partition, start) })
	}
	return nil
}

func (r *Reader) readFacts() error {
	topic := r.client.config.stateTopic()
	ends, err := r.client.ends(topic, min(r.state.partitions, 1))
	if err != nil {
		return err
	}
	log := &logread.Reader{Topic: topic, Next: r.nextFact, End: ends[0], FetchBytes: fetchBytes}
	for !log.Done() {
		records, err := r.client.fetch(log)
		if err != nil {
			return err
		}
		facts, err := r.decodeFacts(records)
		if err != nil {
			return err
		}
		r.Apply(facts)
		r.nextFact = log.Next
	}
	return nil
}

// Apply gives the ledger facts that the broker has confirmed. It is safe beside any call.
func (r *Reader) Apply(facts []format.Fact) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range facts {
		r.ledger.Apply(f)
	}
}

// decodeFacts passes over tombstones: they are for pruned letters, which the log's start tells of.
func (r *Reader) decodeFacts(records []sarama.ConsumerMessage) ([]format.Fact, error) {
	facts := make([]format.Fact, 0, len(records))
	for i := range records {
		record := &records[i]
		key, ok := format.ParseKey(record.Key)
		if ok && r.OnKey != nil {
			r.OnKey(key, record.Value == nil)
		}
		if !ok || record.Value == nil || key.Topic != r.queue.id {
			continue
		}
		switch f, err := format.DecodeFact(key, record); {
		case err == nil:
			facts = append(facts, f)
		case errors.Is(err, format.ErrNewer):
			return nil, fmt.Errorf("topic %q, offset %d: %w", record.Topic, record.Offset, err)
		default:
			r.client.config.Logger.Error("A damaged record in the state topic is ignored", err,
				watermill.LogFields{"offset": record.Offset, "id": key.ID.String()})
		}
	}
	return facts, nil
}

// Mark is how far the state topic has been read.
type Mark struct {
	next   int64
	exists bool
}

// HasState reports whether the last ReadState found a state topic to read.
func (r *Reader) HasState() bool { return r.hasState }

// Mark returns how far ReadState has come.
func (r *Reader) Mark() Mark { return Mark{r.nextFact, r.HasState()} }

// AwaitFacts returns when there may be facts beyond mark, or after some
// seconds. It holds up the Reader's other requests meanwhile.
func (r *Reader) AwaitFacts(mark Mark) error {
	if !mark.exists {
		retry.Sleep(missingPoll, r.client.life.Done())
		return nil
	}
	config := r.client.config
	wait := min(longPoll, config.Sarama.Net.ReadTimeout/2, config.Patience()/2)
	return about(config.stateTopic(), r.client.once(func(k *conn.Client) error {
		return logread.Await(k, config.stateTopic(), 0, mark.next, wait)
	}))
}

// Exists returns an error unless a topic does.
func (r *Reader) Exists(topic string) error {
	infos, err := r.client.describe(topic)
	if err == nil && infos[topic].partitions == 0 {
		return fmt.Errorf("topic %q does not exist", topic)
	}
	return err
}
