package store

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/statelog"
)

// ErrReplaced means that what has been read belongs to a log that is gone, and so may the IDs in use.
var ErrReplaced = errors.New("the topic was deleted or recreated meanwhile")

// ErrTruncated is ErrReplaced for a log that has lost only its end.
var ErrTruncated = errors.New("the topic was truncated meanwhile")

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
	config := r.config
	infos, err := r.client.Describe(config.Topic, config.stateTopic())
	if err != nil {
		return nil, err
	}
	queue, state := infos[config.Topic], infos[config.stateTopic()]
	queueChange := r.compareTopic(config.Topic, r.queue, queue, "The dead-letter queue's topic is gone, and its entries with it")
	stateChange := r.compareTopic(config.stateTopic(), r.state, state,
		"The queue's state topic is gone, so resolved entries are pending again; none of those runs until it is processed, so process or ignore each")
	was, wasState := r.queue.ID, r.state.ID
	queue.ID, state.ID = cmp.Or(queue.ID, was), cmp.Or(state.ID, wasState)
	r.queue, r.state = queue, state

	switch {
	case was != "" && queue.ID != was:
		r.startAfresh()
	case wasState != "" && state.ID != wasState:
		read := r.letters
		r.startAfresh()
		r.With(func(l *ledger.Ledger) {
			for partition, at := range read {
				l.SawStateGo(format.ID{Partition: partition, Offset: at.Next - 1})
			}
		})
	case was != queue.ID:
		r.facts = statelog.Position{} // The facts that were read had no topic to apply to, so they are read again.
	}
	r.With(func(l *ledger.Ledger) {
		l.Name(r.QueueID())
		l.SetState(format.TopicID(state.ID))
	})
	if err = r.compareLogs(); Changed(err) {
		return err, nil
	}
	return cmp.Or(queueChange, stateChange), err
}

// compareTopic returns an error if a topic that was there is missing or another. It logs each such loss once.
func (r *Reader) compareTopic(topic string, was, is statelog.TopicInfo, loss string) error {
	if was.ID == "" || is.ID == was.ID {
		return nil
	}
	err := statelog.About(topic, ErrReplaced)
	if was.Partitions > 0 {
		r.config.Logger.Error(loss, err, nil)
	}
	return err
}

// compareLogs notices a truncation where there is nothing new to fetch. It asks only after an election.
func (r *Reader) compareLogs() error {
	if err := r.client.Compare(r.config.stateTopic(), r.state, 0, &r.facts); err != nil {
		return r.noteChange(r.config.stateTopic(), err)
	}
	for partition, at := range r.letters {
		if err := r.client.Compare(r.config.Topic, r.queue, partition, &at); err != nil {
			return r.noteChange(r.config.Topic, err)
		}
		r.letters[partition] = at
	}
	return nil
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
	if topic != r.config.Topic {
		known = r.state
	}
	if infos, err := r.client.Describe(topic); err != nil {
		return err
	} else if now := infos[topic].ID; now != "" && now != known.ID {
		return cmp.Or(r.Confirm(), statelog.About(topic, ErrReplaced))
	}
	kind, loss := ErrTruncated, "The dead-letter queue's topic has lost entries; it is read afresh"
	if changed.Replaced {
		kind = ErrReplaced
	}
	if topic != r.config.Topic {
		loss = "The queue's state topic has lost requests or outcomes, so some entries may run again; it is read afresh"
	}
	err = statelog.About(topic, fmt.Errorf("%w: %w", kind, changed))
	r.config.Logger.Error(loss, err, nil)
	before := r.startAfresh()
	if topic != r.config.Topic && !changed.Replaced {
		r.beforeLoss = cmp.Or(r.beforeLoss, before)
	}
	return err
}

// startAfresh forgets all that was read, and returns the ledger that it has replaced.
func (r *Reader) startAfresh() *ledger.Ledger {
	r.facts, r.letters = statelog.Position{}, map[int32]statelog.Position{}
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.ledger
	r.ledger, r.rereading = ledger.New(r.QueueID()), true
	r.ledger.SetState(format.TopicID(r.state.ID))
	return before
}

// HasJustOneTopic reports whether Locate has found just one of the two topics.
func (r *Reader) HasJustOneTopic() bool { return (r.queue.Partitions > 0) != (r.state.Partitions > 0) }

// StateID returns the id of the state topic that Locate has found, or "".
func (r *Reader) StateID() format.TopicID {
	if r.state.Partitions == 0 {
		return ""
	}
	return format.TopicID(r.state.ID)
}

// QueueID returns the id of the queue's topic that Locate has found, or "".
func (r *Reader) QueueID() format.TopicID { return format.TopicID(r.queue.ID) }

// HasQueue reports whether Locate has found the queue's topic.
func (r *Reader) HasQueue() bool { return r.queue.Partitions > 0 }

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
	topic := r.config.stateTopic()
	if infos, err := r.client.Describe(topic); err != nil || infos[topic].ID != "" && infos[topic].ID != r.state.ID {
		return
	}
	which := "some entries, which a summary of the queue names"
	if toTheEnd {
		which = fmt.Sprintf("the entries up to %v (%d in all)", last, n)
	}
	r.config.Logger.Error("Entries that were resolved may be pending again", fmt.Errorf(
		"the state topic %q was deleted, and with it what became of %s: none of them runs by itself, so process those that should run and ignore the others",
		topic, which), nil)
}
