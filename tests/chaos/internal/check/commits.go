package check

import (
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// commit is a stored commit, with its metadata read.
type commit struct {
	history.Commit
	metadata
	index int // among the history's commits
}

func (k commit) String() string {
	return fmt.Sprintf("the commit of %d/%d, stored at %v,", k.Partition, k.Offset, k.Stored)
}

// finished returns all that the commit says is finished.
func (k commit) finished() []span { return append([]span{{0, k.Offset}}, k.acks...) }

// reach returns the offset after the highest finished one.
func (k commit) reach() int64 { return k.finished()[len(k.acks)].to }

// commitTrail follows the commits of one partition through its logs.
type commitTrail struct {
	logs []*partitionLog // from the one that the last commit was of
	last commit          // zero before the first, and after a tombstone

	// passed is the highest offset committed in logs[0]. The records below it have been judged.
	passed int64
}

// checkCommits judges every stored commit, and notes when each message was first covered by one.
func (c *checker) checkCommits() {
	trails := map[int32]*commitTrail{}
	for _, l := range c.logs {
		if trails[l.partition] == nil {
			trails[l.partition] = &commitTrail{}
		}
		trails[l.partition].logs = append(trails[l.partition].logs, l)
	}
	for i, stored := range c.Commits {
		err := errors.New("is of no partition of the topics")
		if trail := trails[stored.Partition]; trail != nil {
			err = trail.follow(stored, i, c.recreatedBy(workload.TopicOf(stored.Partition), stored.Stored))
		}
		if err != nil {
			c.violate(Commit, "the commit of %d/%d, stored at %v, %v", stored.Partition, stored.Offset, stored.Stored, err)
		}
	}

	if len(c.Ends) == 0 {
		c.violate(Commit, "the history ends before the log was read")
	}
	for _, end := range c.Ends {
		switch committed, last := max(end.Committed, 0), trails[end.Partition].last.Offset; {
		case committed != end.Offset:
			c.violate(Commit, "partition %d ends at %d, but its commit is %d", end.Partition, end.Offset, end.Committed)
		case committed != last:
			c.violate(Commit, "partition %d is committed at %d, but the last commit that was read is %d", end.Partition, committed, last)
		}
	}
}

func (c *checker) recreatedBy(topic int, at history.Time) bool {
	return slices.ContainsFunc(c.Changes, func(change history.LogChange) bool {
		return workload.TopicOf(change.Partition) == topic && change.TopicID != c.TopicIDs[topic] && change.At <= at
	})
}

// follow returns what is wrong with the next commit. A member notices a changed log only after a
// while, so the commit is taken to be of the oldest log that it may be of and is right for. The trail never goes back.
func (t *commitTrail) follow(stored history.Commit, index int, recreated bool) error {
	if stored.Deleted {
		t.last = commit{}
		if !recreated {
			return errors.New("was deleted, though its topic was not")
		}
		return nil
	}
	parsed, err := parseMetadata(stored.Offset, stored.Metadata)
	if err != nil {
		t.last = commit{Commit: stored}
		return fmt.Errorf("has the metadata %q: %w", stored.Metadata, err)
	}

	k, of := commit{stored, parsed, index}, -1
	err = fmt.Errorf("has the metadata %q, which is of no log that it could be of", stored.Metadata)
	for i := range t.logs {
		if !t.mayBeOf(k, i) {
			continue
		}
		of, err = i, t.verify(k, i)
		if err == nil {
			break
		}
	}
	if of >= 0 {
		t.cover(k, of)
	}
	t.last = k
	return err
}

// mayBeOf reports whether logs[i] existed when k was stored, and fits the topic and the epoch that k names.
func (t *commitTrail) mayBeOf(k commit, i int) bool {
	l := t.logs[i]
	switch {
	case l.since > k.Stored, k.topicID != "" && k.topicID != l.topicID:
		return false
	case t.logs[len(t.logs)-1].firstCommit > 0: // The logs are passes, and each has the commits from its rewind to the next.
		return l.firstCommit <= k.index && (i+1 == len(t.logs) || k.index < t.logs[i+1].firstCommit)
	case k.epoch == noEpoch:
		return true
	case k.epoch < l.epoch:
		return k.reach() <= l.parting
	}
	return i+1 == len(t.logs) || t.logs[i+1].topicID != l.topicID || k.epoch < t.logs[i+1].epoch
}

// shared returns the offset below which logs[i] is the same as logs[0].
func (t *commitTrail) shared(i int) int64 {
	shared := t.logs[0].end()
	for _, l := range t.logs[1 : i+1] {
		shared = min(shared, l.parting)
	}
	return shared
}

// verify takes k as a commit of logs[i].
func (t *commitTrail) verify(k commit, i int) error {
	l, shared, finished := t.logs[i], t.shared(i), k.finished()
	if k.reach() > l.end() {
		return fmt.Errorf("reaches %d, beyond the log's end at %d", k.reach(), l.end())
	}
	for _, s := range finished {
		for offset := max(s.from, min(t.passed, shared)); offset < s.to; offset++ {
			switch m := l.messages[offset]; {
			case m.acked <= k.Stored:
			case offset < k.Offset:
				return fmt.Errorf("passes %v (message %d), which was not finished", m.Place, m.ID)
			default:
				return fmt.Errorf("claims an ack of %v (message %d), which had none", m.Place, m.ID)
			}
		}
	}
	for _, s := range t.last.finished() {
		if offset := firstOutside(finished, s.from); offset < min(s.to, shared) {
			return fmt.Errorf("goes back to %d, which the commit of %d at %v had as finished", offset, t.last.Offset, t.last.Stored)
		}
	}
	return nil
}

// firstOutside returns the first offset from the given one on that is in none of the ascending spans.
func firstOutside(spans []span, offset int64) int64 {
	for _, s := range spans {
		if s.from <= offset && offset < s.to {
			offset = s.to
		}
	}
	return offset
}

// cover takes k as a commit of logs[i], even if it is wrong: the next owner believes it.
func (t *commitTrail) cover(k commit, i int) {
	t.passed, t.logs = min(t.passed, t.shared(i)), t.logs[i:]
	l := t.logs[0]
	for _, s := range k.finished() {
		for offset := max(s.from, t.passed); offset < min(s.to, l.end()); offset++ {
			if m := l.messages[offset]; k.Stored < m.covered {
				m.covered, m.coveredIn = k.Stored, k.In
			}
		}
	}
	t.passed = max(t.passed, min(k.Offset, l.end()))
}
