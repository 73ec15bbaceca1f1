package offsets

import "cmp"

// TopicPartition names a partition. A number alone does not, since a subscription may read several topics.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// Compare orders partitions by topic, and then by number.
func (p TopicPartition) Compare(other TopicPartition) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), cmp.Compare(p.Partition, other.Partition))
}
