package steer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
)

// lookupBytes keeps the fetch of one record small. The broker still returns its whole batch.
const lookupBytes = 16 << 10

// Refusal says why a Request cannot take effect in a partition. Trying again would not help.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// ErrNoRoom refuses a skip whose ack the commit could not hold.
const ErrNoRoom Refusal = "the commit's metadata has no room to note the record; skip the partition's oldest unfinished record first, or raise the brokers' offset.metadata.max.bytes"

func refuse(format string, values ...any) error { return Refusal(fmt.Sprintf(format, values...)) }

// IsRefusal reports whether err is a Refusal.
func IsRefusal(err error) bool {
	_, refused := errors.AsType[Refusal](err)
	return refused
}

// Step is what a Request does to one partition.
type Step struct {
	To     offsets.Commit
	Effect Effect
	Record *sarama.ConsumerMessage // is that of a Skip or a Park
}

// Bounds are a partition's oldest offset and its end.
type Bounds struct{ Oldest, End int64 }

// Prepare works out a Request's Step from the partition's commit, whose Offset is negative if there
// is none. It changes nothing. A partition's owner and an operator of a stopped group both go by it.
func Prepare(client logread.Client, r *Request, target Target, from offsets.Commit) (Step, error) {
	topic, err := logread.Identify(client, target.Topic, target.Partition)
	if err != nil {
		return Step{}, err
	}
	if topic.Differs(offsets.Topic{ID: target.TopicID}) {
		return Step{}, refuse("the topic has been recreated since the request was made")
	}
	from.Log = from.Log.Within(topic)
	var log Bounds
	log.Oldest, log.End, err = logread.Bounds(client, target.Topic, target.Partition)
	if err != nil {
		return Step{}, err
	}
	if r.OfOneRecord() {
		step, err := PrepareSkip(client, target, from, log)
		if err == nil && SumOf(step.Record) != r.Sum {
			err = refuse("the log has changed, and offset %d holds another record than the request is for", target.Offset)
		}
		return step, err
	}

	if target.Offset > log.End {
		return Step{}, refuse("offset %d is beyond the log, which now ends at %d", target.Offset, log.End)
	}
	if err := client.RefreshMetadata(target.Topic); err != nil { // An old leader epoch would make newer records look like another log's.
		return Step{}, err
	}
	if r.Action == Drop && from.Offset >= 0 { // It keeps what is finished, which must be of this log.
		_, err := logread.Compare(client, target.Topic, target.Partition, from.Log)
		if changed, ok := errors.AsType[*logread.Changed](err); ok {
			from = changed.Keep(from)
		} else if err != nil {
			return Step{}, err
		}
	}
	_, epoch, err := client.LeaderAndEpoch(target.Topic, target.Partition)
	step := Move(r.Action, target.Offset, from, log)
	if step.To.End() == from.End() && r.Action == Drop {
		step.To.Log = from.Log
	} else {
		step.To.Log = offsets.Log{}.Read(topic, epoch, step.To.End())
	}
	return step, err
}

// Move returns the Step of a Rewind or a Drop, without the commit's Log.
func Move(action Action, offset int64, from offsets.Commit, log Bounds) Step {
	to := offsets.Commit{Offset: max(offset, log.Oldest)}
	if from.Offset < 0 {
		return Step{To: to, Effect: Effect{From: -1}}
	}
	finished := from.Union(offsets.Commit{Offset: log.Oldest}) // What the log no longer holds is neither passed over nor repeated.
	if action == Drop && from.End() <= log.End {               // Otherwise the commit is of another log.
		to = to.Union(finished)
	}
	both := finished.Union(to).Count()
	return Step{To: to, Effect: Effect{From: from.Offset, Passed: both - finished.Count(), Repeated: both - to.Count()}}
}

// PrepareSkip returns the Step that finishes the record at target, whichever record that is.
func PrepareSkip(client logread.Client, target Target, from offsets.Commit, log Bounds) (Step, error) {
	offset := target.Offset
	switch {
	case offset < log.Oldest || offset >= log.End:
		return Step{}, refuse("offset %d is not in the log, which %s", offset, log)
	case from.Offset < 0:
		return Step{}, refuse("the group has no commit for the partition, so it is not known where it would begin; rewind it to an offset instead")
	case from.Has(offset):
		return Step{}, refuse("offset %d is already finished", offset)
	}
	reader := logread.Reader{
		Client: client, Topic: target.Topic, Partition: target.Partition, Next: offset, End: offset + 1, Log: from.Log, FetchBytes: lookupBytes,
	}
	for !reader.Done() {
		records, err := reader.Fetch()
		if changed, ok := errors.AsType[*logread.Changed](err); ok {
			return Step{}, refuse("the group's commit is of an earlier log: %v", changed)
		}
		if err != nil {
			return Step{}, fmt.Errorf("cannot read the record: %w", err)
		}
		if len(records) > 0 {
			to := from.Union(offsets.Commit{Acks: []offsets.Range{{From: offset, To: offset + 1}}})
			to.Log = reader.Log // With the record's epoch, the ack cannot come to count for another record.
			return Step{To: to, Effect: Effect{From: from.Offset, Passed: 1}, Record: &records[0]}, nil
		}
	}
	return Step{}, refuse("offset %d is not in the log: it is a transaction's marker, or its record was aborted or compacted away", offset)
}

// String completes the sentence "the log ...".
func (b Bounds) String() string {
	if b.Oldest == b.End {
		return fmt.Sprintf("is empty, and ends at %d", b.End)
	}
	return fmt.Sprintf("holds %d to %d", b.Oldest, b.End-1)
}

// SumOf returns the CRC-32 of a record's timestamp, in Unix milliseconds as 8 big-endian bytes, and then its key and value.
func SumOf(record *sarama.ConsumerMessage) uint32 {
	sum := crc32.ChecksumIEEE(binary.BigEndian.AppendUint64(nil, uint64(record.Timestamp.UnixMilli())))
	return crc32.Update(crc32.Update(sum, crc32.IEEETable, record.Key), crc32.IEEETable, record.Value)
}
