package source

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
)

const (
	// channelRecords is the size of sarama's channel for a partition. With no
	// buffer there, every record would cost a goroutine switch.
	channelRecords = 256
	// bulkyRecord is the size above which a channel full of records outweighs a fetch.
	bulkyRecord = 4 << 10
	// stallTime is how long a partition may take no record before it stops holding
	// up its broker's other partitions, which sarama fetches in lockstep.
	stallTime = 100 * time.Millisecond
)

// valve bounds the bytes in a partition consumer's channel, where sarama counts
// only records. A bulky record waits outside until the channel is empty. If the
// claim takes none for stallTime, the partition is paused instead, and the rest
// of that one fetch is let in.
//
// Pausing whenever the claim is full would be simpler, but Resume waits for the
// running fetch, which on an otherwise idle broker takes Consumer.MaxWaitTime.
type valve struct {
	pc      sarama.PartitionConsumer
	watched atomic.Bool // paused, or hold is waiting

	mu      sync.Mutex
	changed sync.Cond
	paused  bool
}

// hold runs in sarama's goroutine, before it sends a bulky record.
func (v *valve) hold() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for !v.paused {
		v.watched.Store(true)
		if len(v.pc.Messages()) == 0 {
			return
		}
		v.changed.Wait()
	}
}

// pause stops fetching until took finds the channel empty.
func (v *valve) pause() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.pc.Pause()
	v.paused = true
	v.watched.Store(true)
	v.changed.Broadcast()
}

// took must be called after each record that was received from the channel.
func (v *valve) took() {
	if !v.watched.Load() || len(v.pc.Messages()) > 0 {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.pc.Resume()
	v.paused = false
	v.watched.Store(false)
	v.changed.Broadcast()
}

// valves is a sarama.Consumer that fits a valve to each partition consumer,
// beneath any tracer. It must also be that Consumer's interceptor.
type valves struct {
	sarama.Consumer
	byPartition sync.Map // int32 to the latest *valve
}

func (vs *valves) ConsumePartition(topic string, partition int32, offset int64) (sarama.PartitionConsumer, error) {
	pc, err := vs.Consumer.ConsumePartition(topic, partition, offset)
	if err == nil {
		v := &valve{pc: pc}
		v.changed.L = &v.mu
		vs.byPartition.Store(partition, v)
	}
	return pc, err
}

// of returns the partition's valve, or nil before its first ConsumePartition has returned.
func (vs *valves) of(partition int32) *valve {
	found, _ := vs.byPartition.Load(partition)
	v, _ := found.(*valve)
	return v
}

// OnConsume implements sarama.ConsumerInterceptor.
func (vs *valves) OnConsume(record *sarama.ConsumerMessage) {
	if RecordBytes(record) > bulkyRecord {
		if v := vs.of(record.Partition); v != nil {
			v.hold()
		}
	}
}
