package format

import (
	"slices"
	"strings"

	"github.com/IBM/sarama"
)

// unknownTopic stands in a trail for a source topic that its subscriber did not tell.
const unknownTopic = "?"

// Trail is the topics that a record was parked from. It has a header of its own from the second
// parking on, because a subscriber that makes a map of the headers keeps only the last millrace-dlq-topic.
type Trail []string

// TrailOf reads a failed record's headers, and reports whether the record is itself a dead letter.
func TrailOf(record *sarama.ConsumerMessage) (trail Trail, parked bool) {
	var topics []string
	for _, header := range record.Headers {
		if header == nil {
			continue
		}
		switch string(header.Key) {
		case versionHeader:
			parked = true
		case topicHeader:
			topics = append(topics, string(header.Value))
		case trailHeader:
			trail = strings.Split(string(header.Value), ",")
		}
	}
	for _, topic := range topics {
		trail = trail.with(topic)
	}
	return trail, parked
}

// with names each known topic once.
func (t Trail) with(topic string) Trail {
	switch {
	case topic == "":
		return append(t, unknownTopic)
	case slices.Contains(t, topic):
		return t
	}
	return append(t, topic)
}

// Unknown returns how often the record was parked again from a topic that was not told.
func (t Trail) Unknown() (n int) {
	for _, topic := range t {
		if topic == unknownTopic {
			n++
		}
	}
	return n
}
