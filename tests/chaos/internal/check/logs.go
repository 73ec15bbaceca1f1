package check

import (
	"maps"
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// partitionLog is a partition's log as it stood just before a change, or at the end. A rewind counts as a change; see passesOf.
// It shares the messages below parting with the log before it.
type partitionLog struct {
	partition int32
	topicID   string
	epoch     int32        // of its first leader
	age       int          // how many changes came before it
	since     history.Time // zero for the first
	parting   int64
	messages  []*message // by offset

	// firstCommit is the index of the commit that began the log, if a rewind did.
	firstCommit int
}

// own returns the messages that were first written to this log.
func (l *partitionLog) own() []*message { return l.messages[min(l.parting, l.end()):] }

func (l *partitionLog) end() int64 { return int64(len(l.messages)) }

// indexLogs works out every log that there has been, from the last one and what each change removed.
func (c *checker) indexLogs() {
	surviving := map[int32][]*message{}
	for _, end := range c.Ends {
		surviving[end.Partition] = nil
	}
	for _, r := range c.Records {
		surviving[r.Partition] = append(surviving[r.Partition], newMessage(r, false))
	}
	c.at = map[identity]*message{}
	for _, partition := range slices.Sorted(maps.Keys(surviving)) {
		for _, l := range c.logsBehind(partition, surviving[partition]) {
			c.logs = append(c.logs, l)
			for _, m := range l.own() {
				m.log = l
				c.messages, c.at[identity{m.Place, m.ID}] = append(c.messages, m), m
			}
		}
	}
}

// logsBehind returns a partition's logs, from the oldest.
func (c *checker) logsBehind(partition int32, surviving []*message) []*partitionLog {
	topic := workload.TopicOf(partition)
	logs := []*partitionLog{{partition: partition, topicID: c.TopicIDs[topic]}}
	var changes []history.LogChange
	for _, change := range c.Changes {
		switch {
		case workload.TopicOf(change.Partition) != topic:
		case change.Partition == partition:
			changes = append(changes, change)
			logs = append(logs, &partitionLog{
				partition: partition, topicID: change.TopicID, epoch: change.Epoch, age: len(logs), since: change.At, parting: change.Parting,
			})
		case len(changes) == 0 && !c.changedWith(change, partition): // the partition was added to a recreated topic
			logs[0].topicID = change.TopicID
		}
	}
	logs[len(changes)].messages = surviving
	if len(changes) == 0 { // The log of a steered scenario never changes.
		return c.passesOf(logs[0])
	}
	for i, change := range slices.Backward(changes) {
		newer := logs[i+1]
		logs[i].messages = slices.Clone(newer.messages[:min(change.Parting, newer.end())])
		for _, r := range change.Lost {
			logs[i].messages = append(logs[i].messages, newMessage(r, true))
		}
	}
	return logs
}

// changedWith reports whether the partition changed at the same time.
func (c *checker) changedWith(change history.LogChange, partition int32) bool {
	return slices.ContainsFunc(c.Changes, func(other history.LogChange) bool { return other.Partition == partition && other.At == change.At })
}
