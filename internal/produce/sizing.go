package produce

import "github.com/IBM/sarama"

// sizing steers how sarama fills requests and batches, by what a record tells it of its size. sarama starts a new
// request when the true bytes so far, plus the next record's told size, come within 10 KiB of its package variable
// MaxRequestSize. It starts a new batch when they reach Producer.MaxMessageBytes, and fails a record that is told as more.
type sizing struct {
	// padding is added to each record, which limits requests with no change to the variable.
	padding int
	// most is for Producer.MaxMessageBytes. No record is told as more, so one that
	// is larger than a batch gets a batch of its own, from the same producer as the others.
	most int
}

func newSizing(batchBytes, requestBytes int) sizing {
	padding := max(0, int(sarama.MaxRequestSize)-10<<10-requestBytes)
	return sizing{padding: padding, most: batchBytes + padding}
}

// withMargin leaves room for a request's own fields, and takes 1 MiB below what Event Hubs takes. Batches get the margin too,
// since sarama retries batch by batch: that gets past a proxy which takes less than its broker has told.
func withMargin(bytes int) int { return bytes - bytes/128 }

// valueLength returns what sarama is told of the record's Value.
func (z sizing) valueLength(record *sarama.ProducerMessage) int {
	length := 0
	if record.Value != nil {
		length = record.Value.Length()
	}
	return length + min(z.padding, z.most-record.ByteSize(2))
}

// hideSlots makes config's interceptors and partitioner see each record with its own Value.
func hideSlots(config *sarama.Config) {
	var interceptors []sarama.ProducerInterceptor
	for _, interceptor := range config.Producer.Interceptors {
		interceptors = append(interceptors, plainInterceptor{interceptor})
	}
	config.Producer.Interceptors = interceptors

	newPartitioner := config.Producer.Partitioner
	config.Producer.Partitioner = func(topic string) sarama.Partitioner { return plainPartitioner{newPartitioner(topic)} }
}

// takeSlot gives the record its own Value back, and returns its slot. sarama's own marker records have none.
func takeSlot(record *sarama.ProducerMessage) *slot {
	s, ok := record.Value.(*slot)
	if ok {
		record.Value = s.value
	}
	return s
}

// putSlot makes s, which may be nil, stand in for the record's Value.
func putSlot(record *sarama.ProducerMessage, s *slot) {
	if s != nil {
		s.length = s.flight.sizing.valueLength(record)
		s.value, record.Value = record.Value, s
	}
}

type plainInterceptor struct{ sarama.ProducerInterceptor }

func (i plainInterceptor) OnSend(record *sarama.ProducerMessage) {
	defer putSlot(record, takeSlot(record))
	i.ProducerInterceptor.OnSend(record)
}

type plainPartitioner struct{ sarama.Partitioner }

func (p plainPartitioner) Partition(record *sarama.ProducerMessage, partitions int32) (int32, error) {
	defer putSlot(record, takeSlot(record))
	return p.Partitioner.Partition(record, partitions)
}

func (p plainPartitioner) MessageRequiresConsistency(record *sarama.ProducerMessage) bool {
	dynamic, ok := p.Partitioner.(sarama.DynamicConsistencyPartitioner)
	if !ok {
		return p.RequiresConsistency()
	}
	defer putSlot(record, takeSlot(record))
	return dynamic.MessageRequiresConsistency(record)
}
