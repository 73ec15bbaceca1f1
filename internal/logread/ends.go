package logread

import (
	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

// Ends returns the ends of a topic's partitions that it could get, and why it could not get the others.
// With ReadCommitted, an open transaction lies after the end.
func Ends(client sarama.Client, topic string, partitions ...int32) (map[int32]int64, error) {
	return EndsAt(client.Config().Consumer.IsolationLevel, client, topic, partitions...)
}

// EndsAt is Ends at another isolation level than the client's.
func EndsAt(isolation sarama.IsolationLevel, client sarama.Client, topic string, partitions ...int32) (map[int32]int64, error) {
	ends, failures := conn.EndsAt(isolation, client, map[string][]int32{topic: partitions})
	if failures[topic] != nil {
		_ = client.RefreshMetadata(topic) // The leader may have moved.
	}
	return ends[topic], failures[topic]
}
