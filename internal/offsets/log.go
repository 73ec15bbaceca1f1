package offsets

import (
	"cmp"
	"slices"
)

// NoEpoch is the leader epoch of a record that has none, or of which nothing is known.
const NoEpoch = -1

// mostEpochs bounds what a Log remembers. An election loses the newest records, so the oldest epochs matter least.
const mostEpochs = 32

// Topic tells a topic from an earlier one of its name. It is zero where the brokers do not tell, as before Kafka 2.8.
type Topic struct {
	ID      string // as Kafka's tools show it
	Cluster uint32 // a checksum of the cluster's id
}

// Differs reports whether both topics are known, and are not the same.
func (t Topic) Differs(other Topic) bool { return t.ID != "" && other.ID != "" && t.ID != other.ID }

// Within returns what a commit's Log says of the topic that now has its name. That is nothing if a mirror
// has copied the commit from another cluster: the mirror answers for its offset.
func (l Log) Within(present Topic) Log {
	if l.Topic.Differs(present) && l.Topic.Cluster != present.Cluster {
		return Log{}
	}
	return l
}

// Epoch says that the records from From up to To were written under one leader epoch, and none before them
// under a higher one. If From equals To, only the latter is known.
type Epoch struct {
	Number   int32
	From, To int64
}

// Log says which log a partition's offsets belong to. An offset alone does not: an unclean
// election or a recreated topic puts other records there. The zero Log knows nothing, and agrees with any log.
//
// A Log is a value. Its methods return changed copies, so goroutines may share one.
type Log struct {
	Topic  Topic
	epochs []Epoch // ascending, and none overlapping

	checked      bool
	checkedUnder int32 // the leader epoch under which the log was last seen to agree
}

// End returns the offset below which the epochs are known, or 0.
func (l Log) End() int64 { return l.Last().To }

// Last returns the newest epoch. Its Number is NoEpoch if there is none.
func (l Log) Last() Epoch {
	if len(l.epochs) == 0 {
		return Epoch{Number: NoEpoch}
	}
	return l.epochs[len(l.epochs)-1]
}

// Same reports whether two Logs know the same.
func (l Log) Same(other Log) bool {
	return l.Topic == other.Topic && slices.Equal(l.epochs, other.epochs)
}

// With adds an epoch that goes beyond End, and ignores any other.
func (l Log) With(e Epoch) Log {
	last := l.Last()
	if e.Number < 0 || e.To <= last.To {
		return l
	}
	kept := l.epochs[max(0, len(l.epochs)+1-mostEpochs):]
	e.From = max(e.From, last.To)
	switch {
	case last.Number < e.Number:
	case last.From == last.To: // e says as much about the earlier records, or more
		kept = kept[:len(kept)-1]
	case last.Number == e.Number:
		e.From, kept = last.From, kept[:len(kept)-1]
	default: // epochs never fall in Kafka's logs, so this broker's mean something else
		kept = nil
	}
	l.epochs = append(slices.Clip(kept), e)
	return l
}

// Below returns what is known of the offsets below one.
func (l Log) Below(offset int64) Log {
	i := slices.IndexFunc(l.epochs, func(e Epoch) bool { return e.To >= offset })
	if i >= 0 {
		e := l.epochs[i]
		l.epochs = append(slices.Clip(l.epochs[:i]), Epoch{e.Number, min(e.From, offset), offset})
	}
	return l
}

// Agrees reports whether this log can have a record of that epoch at that offset. Where two
// logs of a partition have the same epoch at an offset, they have the same records up to there.
func (l Log) Agrees(offset int64, epoch int32) bool {
	i := slices.IndexFunc(l.epochs, func(e Epoch) bool { return e.To > offset })
	if i < 0 || epoch < 0 {
		return true
	}
	known := l.epochs[i]
	return epoch == known.Number || epoch < known.Number && offset < known.From
}

// CheckedUnder notes that the leader of an epoch has this log.
func (l Log) CheckedUnder(leaderEpoch int32) Log {
	l.checked, l.checkedUnder = true, leaderEpoch
	return l
}

// Read notes that the leader of an epoch, in a topic, has served this log up to an offset.
// That leader's epoch bounds those of the records that were passed over.
func (l Log) Read(topic Topic, leaderEpoch int32, offset int64) Log {
	l.Topic = cmp.Or(l.Topic, topic)
	// Before Kafka 2.1 the epoch is not told, and sarama says 0. A broker that tells topic ids is later.
	if told := leaderEpoch > 0 || l.Topic.ID != ""; told && leaderEpoch >= l.Last().Number {
		l = l.With(Epoch{leaderEpoch, offset, offset})
	}
	return l.CheckedUnder(leaderEpoch)
}

// NeedsCheck reports whether the leader of an epoch may have another log. A leader never cuts its own.
func (l Log) NeedsCheck(leaderEpoch int32) bool {
	return l.End() > 0 && leaderEpoch != l.Last().Number && (!l.checked || leaderEpoch != l.checkedUnder)
}
