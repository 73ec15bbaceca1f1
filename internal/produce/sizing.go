package produce

import "github.com/IBM/sarama"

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
		s.length = s.flight.padding.ValueLength(record)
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
