package store

import (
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

// Reader keeps a ledger up with the topics. Its requests end when its context
// does. With, WithWhole and Loader are safe beside any call; the other methods must not run concurrently.
type Reader struct {
	client *client
	// OnKey, which may be nil, sees each fact's key in order, and whether the record is a tombstone.
	OnKey func(key format.Key, deleted bool)

	queue, state topicInfo
	hasState     bool
	facts        position
	letters      map[int32]position
	beforeLoss   *ledger.Ledger // the ledger as it was when the state topic was truncated, or nil

	mu        sync.Mutex
	ledger    *ledger.Ledger
	rereading bool
}

// NewReader does not connect. Close must follow.
func NewReader(ctx context.Context, config Config) *Reader {
	return &Reader{client: newClient(ctx, config), ledger: ledger.New(""), letters: map[int32]position{}}
}

// AwaitTransactions makes each reading wait for the transactions that are open when it begins. Otherwise it
// ends at the first of them, and so can miss what others have committed since that one began. Call it before any other method.
func (r *Reader) AwaitTransactions() { r.client.endsAt = sarama.ReadUncommitted }

// Close frees the Reader. Nothing may be using it any more.
func (r *Reader) Close() { r.client.close() }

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
	topic := r.client.config.Topic
	ends, err := r.client.ends(topic, r.queue.partitions)
	if err != nil {
		return nil, err
	}
	for partition, end := range ends {
		if end < r.letters[partition].next {
			return nil, r.noteChange(topic, &logread.Changed{At: end})
		}
	}
	return ends, nil
}

// ReadState reads the facts to their end. Call Locate first.
func (r *Reader) ReadState() error {
	r.hasState = r.state.partitions > 0
	// There are two passes, since compaction during the first may drop a fact for a newer one beyond that pass's end.
	for range 2 {
		from := r.facts.next
		if err := r.readFacts(); err != nil {
			return err
		}
		if r.facts.next == from {
			break
		}
	}
	// The starts are read after the facts, since Prune deletes the facts after their letters.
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
	end, exists := ends[0]
	if exists && end < r.facts.next {
		return r.noteChange(topic, &logread.Changed{At: end})
	}
	log := r.facts.reader(topic, 0, end)
	for !log.Done() {
		records, err := r.client.fetch(&log)
		if err != nil {
			return r.noteChange(topic, err)
		}
		facts, err := r.decodeFacts(records)
		if err != nil {
			return err
		}
		r.Apply(facts)
		r.facts = position{log.Next, log.Log, log.Sizer}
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

// decodeFacts passes over tombstones: they are for pruned letters, and the log's start already shows those.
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
func (r *Reader) Mark() Mark { return Mark{r.facts.next, r.HasState()} }

// AwaitFacts returns when there may be facts beyond mark, or after some
// seconds. It holds up the Reader's other requests meanwhile.
func (r *Reader) AwaitFacts(mark Mark) error {
	if !mark.exists {
		retry.Sleep(missingPoll, r.client.ctx.Done())
		return nil
	}
	config := r.client.config
	wait := min(longPoll, config.Sarama.Net.ReadTimeout/2, config.Patience()/2)
	return about(config.stateTopic(), r.client.once(func(k *conn.Client) error {
		return logread.Await(k, config.stateTopic(), 0, mark.next, wait)
	}))
}

// Exists returns an error unless the topic exists.
func (r *Reader) Exists(topic string) error {
	infos, err := r.client.describe(topic)
	if err == nil && infos[topic].partitions == 0 {
		return fmt.Errorf("topic %q does not exist", topic)
	}
	return err
}
