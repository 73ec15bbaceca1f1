package produce

import "github.com/IBM/sarama"

// hideStandIns makes config's interceptors and partitioner see each record with its own Value.
// A partitioner that reads only the key becomes a keylessPartitioner instead.
func hideStandIns(config *sarama.Config) {
	var interceptors []sarama.ProducerInterceptor
	for _, interceptor := range config.Producer.Interceptors {
		interceptors = append(interceptors, plainInterceptor{interceptor})
	}
	config.Producer.Interceptors = interceptors

	newPartitioner := config.Producer.Partitioner
	config.Producer.Partitioner = func(topic string) sarama.Partitioner {
		if hashesKeys(newPartitioner) {
			return &keylessPartitioner{Partitioner: newPartitioner(topic)}
		}
		return plainPartitioner{newPartitioner(topic)}
	}
}

// takeStandIn gives the record its own Value back, and returns its stand-in. sarama's own marker records have none.
func takeStandIn(record *sarama.ProducerMessage) *standIn {
	s, ok := record.Value.(*standIn)
	if ok {
		record.Value = s.value
	}
	return s
}

// putStandIn makes s, which may be nil, stand in for the record's Value.
func putStandIn(record *sarama.ProducerMessage, s *standIn) {
	if s != nil {
		s.length = s.submission.padding.ValueLength(record)
		s.value, record.Value = record.Value, s
	}
}

type plainInterceptor struct{ sarama.ProducerInterceptor }

func (i plainInterceptor) OnSend(record *sarama.ProducerMessage) {
	defer putStandIn(record, takeStandIn(record))
	i.ProducerInterceptor.OnSend(record)
}

type plainPartitioner struct{ sarama.Partitioner }

func (p plainPartitioner) Partition(record *sarama.ProducerMessage, partitions int32) (int32, error) {
	defer putStandIn(record, takeStandIn(record))
	return p.Partitioner.Partition(record, partitions)
}

func (p plainPartitioner) MessageRequiresConsistency(record *sarama.ProducerMessage) bool {
	dynamic, ok := p.Partitioner.(sarama.DynamicConsistencyPartitioner)
	if !ok {
		return p.RequiresConsistency()
	}
	defer putStandIn(record, takeStandIn(record))
	return dynamic.MessageRequiresConsistency(record)
}
