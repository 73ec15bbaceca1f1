package store

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
)

// ErrReplaced means that what has been read belongs to a log that is gone, and so may the IDs in use.
var ErrReplaced = errors.New("the topic was deleted or recreated meanwhile")

// ErrTruncated is ErrReplaced for a log that has lost only its end.
var ErrTruncated = errors.New("the topic was truncated meanwhile")

// position is how far a partition has been read, and in which log.
type position struct {
	next  int64
	log   offsets.Log // has no topic id: Locate checks the id, which is cheaper than a request after each fetch
	sizer fetch.Sizer
}

func (p position) reader(topic string, partition int32, end int64) logread.Reader {
	return logread.Reader{Topic: topic, Partition: partition, Next: p.next, End: end, Log: p.log, Sizer: p.sizer, FetchBytes: fetchBytes}
}

// Locate finds the topics, and starts afresh if one is not the log that was read.
// For a topic that is missing it keeps the ledger: the broker may only be behind.
func (r *Reader) Locate() error {
	_, err := r.locate()
	return err
}

// Confirm is Locate for a caller that holds IDs: a topic that has changed is an error.
func (r *Reader) Confirm() error {
	change, err := r.locate()
	return cmp.Or(change, err)
}

func (r *Reader) locate() (change, err error) {
	config := r.client.config
	infos, err := r.client.describe(config.Topic, config.stateTopic())
	if err != nil {
		return nil, err
	}
	queue, state := infos[config.Topic], infos[config.stateTopic()]
	queueChange := r.compareTopic(config.Topic, r.queue, queue, "The dead-letter queue's topic is gone, and its entries with it")
	stateChange := r.compareTopic(config.stateTopic(), r.state, state,
		"The queue's state topic is gone, so resolved entries are pending again; none of those runs until it is processed, so process or ignore each")
	was, wasState := r.queue.id, r.state.id
	queue.id, state.id = cmp.Or(queue.id, was), cmp.Or(state.id, wasState)
	r.queue, r.state = queue, state

	switch {
	case was != "" && queue.id != was:
		r.startAfresh()
	case wasState != "" && state.id != wasState:
		read := r.letters
		r.startAfresh()
		r.With(func(l *ledger.Ledger) {
			for partition, at := range read {
				l.SawStateGo(format.ID{Partition: partition, Offset: at.next - 1})
			}
		})
	case was != queue.id:
		r.facts = position{} // The facts that were read had no topic to apply to, so they are read again.
	}
	r.With(func(l *ledger.Ledger) {
		l.Name(queue.id)
		l.SetState(state.id)
	})
	if err = r.compareLogs(); Changed(err) {
		return err, nil
	}
	return cmp.Or(queueChange, stateChange), err
}

// compareTopic returns an error if a topic that was there is missing or another. It logs each such loss once.
func (r *Reader) compareTopic(topic string, was, is topicInfo, loss string) error {
	if was.id == "" || is.id == was.id {
		return nil
	}
	err := about(topic, ErrReplaced)
	if was.partitions > 0 {
		r.client.config.Logger.Error(loss, err, nil)
	}
	return err
}

// compareLogs notices a truncation where there is nothing new to fetch. It asks only after an election.
func (r *Reader) compareLogs() error {
	config := r.client.config
	log, err := r.compareLog(config.stateTopic(), r.state, 0, r.facts.log)
	if err != nil {
		return err
	}
	r.facts.log = log
	for partition, at := range r.letters {
		if at.log, err = r.compareLog(config.Topic, r.queue, partition, at.log); err != nil {
			return err
		}
		r.letters[partition] = at
	}
	return nil
}

func (r *Reader) compareLog(topic string, info topicInfo, partition int32, log offsets.Log) (offsets.Log, error) {
	epoch, ok := info.epochs[partition]
	if !ok || !log.NeedsCheck(epoch) {
		return log, nil
	}
	err := r.client.persist(func(k *conn.Client) error {
		if err := k.RefreshMetadata(topic); err != nil { // With the old leader epoch in the cache, Compare would check nothing.
			return err
		}
		learnt, err := logread.Compare(k, topic, partition, log)
		if err == nil {
			learnt.Topic = log.Topic
			log = learnt
		}
		return err
	})
	if err != nil {
		return log, r.noteChange(topic, about(topic, err))
	}
	return log, nil
}

// Changed reports whether err means that a Reader has started afresh, or has missed a topic.
func Changed(err error) bool { return errors.Is(err, ErrReplaced) || errors.Is(err, ErrTruncated) }

// noteChange starts afresh if err says that a log is not the one that was read. It returns err, explained.
func (r *Reader) noteChange(topic string, err error) error {
	changed, ok := errors.AsType[*logread.Changed](err)
	if !ok {
		return err
	}
	// A topic that was recreated since Locate can look like one that was truncated.
	known := r.queue
	if topic != r.client.config.Topic {
		known = r.state
	}
	if infos, err := r.client.describe(topic); err != nil {
		return err
	} else if now := infos[topic].id; now != "" && now != known.id {
		return cmp.Or(r.Confirm(), about(topic, ErrReplaced))
	}
	kind, loss := ErrTruncated, "The dead-letter queue's topic has lost entries; it is read afresh"
	if changed.Replaced {
		kind = ErrReplaced
	}
	if topic != r.client.config.Topic {
		loss = "The queue's state topic has lost requests or outcomes, so some entries may run again; it is read afresh"
	}
	err = about(topic, fmt.Errorf("%w: %w", kind, changed))
	r.client.config.Logger.Error(loss, err, nil)
	before := r.startAfresh()
	if topic != r.client.config.Topic && !changed.Replaced {
		r.beforeLoss = cmp.Or(r.beforeLoss, before)
	}
	return err
}

// startAfresh forgets all that was read, and returns the ledger that it has replaced.
func (r *Reader) startAfresh() *ledger.Ledger {
	r.facts, r.letters = position{}, map[int32]position{}
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.ledger
	r.ledger, r.rereading = ledger.New(r.queue.id), true
	r.ledger.SetState(r.state.id)
	return before
}

// HasJustOneTopic reports whether Locate has found just one of the two topics.
func (r *Reader) HasJustOneTopic() bool { return (r.queue.partitions > 0) != (r.state.partitions > 0) }

// StateID returns the id of the state topic that Locate has found, or "".
func (r *Reader) StateID() format.TopicID {
	if r.state.partitions == 0 {
		return ""
	}
	return r.state.id
}

// HasQueue reports whether Locate has found the queue's topic.
func (r *Reader) HasQueue() bool { return r.queue.partitions > 0 }

// LostResolutions returns the facts that resolved entries before the state topic was truncated, and that it
// no longer holds. The topics must have been read to their ends. It forgets them once the ledger has them again.
func (r *Reader) LostResolutions() (facts []format.Fact) {
	if r.beforeLoss != nil {
		r.With(func(l *ledger.Ledger) { facts = r.beforeLoss.Resolutions(l) })
	}
	if len(facts) == 0 {
		r.beforeLoss = nil
	}
	return facts
}

// LogDoubts logs an error, once, if the letters that have been read show that their state topic was deleted.
// It names them only if the queue has been read to its end.
func (r *Reader) LogDoubts(toTheEnd bool) {
	var (
		n    int
		last []format.ID
	)
	r.With(func(l *ledger.Ledger) { n, last = l.Doubts() })
	if n == 0 {
		return
	}
	// A letter may also name a state topic that was created after Locate had looked.
	topic := r.client.config.stateTopic()
	if infos, err := r.client.describe(topic); err != nil || infos[topic].id != "" && infos[topic].id != r.state.id {
		return
	}
	which := "some entries, which a summary of the queue names"
	if toTheEnd {
		which = fmt.Sprintf("the entries up to %v (%d in all)", last, n)
	}
	r.client.config.Logger.Error("Entries that were resolved may be pending again", fmt.Errorf(
		"the state topic %q was deleted, and with it what became of %s: none of them runs by itself, so process those that should run and ignore the others",
		topic, which), nil)
}
