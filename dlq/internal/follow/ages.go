package follow

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/retry"
)

// ages holds, for each held key of a claim, the last record whose ledger.Age was asked for. It is safe for concurrent use.
type ages struct {
	count atomic.Int32 // the number of keys, so that a healthy record needs no lock
	mu    sync.Mutex
	keys  map[string]agedRecord
}

type agedRecord struct {
	offset  int64
	content ledger.Content
	age     ledger.Age // Unknown while it is being found out
}

func (r agedRecord) is(record *sarama.ConsumerMessage) bool {
	return r.offset == record.Offset && r.content == ledger.ContentOf(record)
}

func (a *ages) of(record *sarama.ConsumerMessage) ledger.Age {
	if a.count.Load() == 0 {
		return ledger.Unknown
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if known, ok := a.keys[string(record.Key)]; ok && known.is(record) {
		return known.age
	}
	return ledger.Unknown
}

// begin reports whether the record's age is not yet asked for. If so, end must follow.
func (a *ages) begin(record *sarama.ConsumerMessage) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if known, ok := a.keys[string(record.Key)]; ok && known.is(record) {
		return false
	}
	if a.keys == nil {
		a.keys = map[string]agedRecord{}
	}
	a.keys[string(record.Key)] = agedRecord{offset: record.Offset, content: ledger.ContentOf(record)}
	a.count.Store(int32(len(a.keys)))
	return true
}

// end stores the record's age. Unknown lets the record be asked about again.
func (a *ages) end(record *sarama.ConsumerMessage, age ledger.Age) {
	a.mu.Lock()
	defer a.mu.Unlock()
	known, ok := a.keys[string(record.Key)]
	if !ok || !known.is(record) {
		return
	}
	known.age = age
	a.keys[string(record.Key)] = known
	if age == ledger.Unknown {
		delete(a.keys, string(record.Key))
		a.count.Store(int32(len(a.keys)))
	}
}

func (a *ages) forget(record *sarama.ConsumerMessage) { a.end(record, ledger.Unknown) }

// findAge asks the source topic in the background. The record waits meanwhile.
func (d *feed) findAge(live *sarama.ConsumerMessage, tail ledger.Tail) {
	if !d.ages.begin(live) {
		return
	}
	record := format.Clone(live)
	d.tasks.Go(func() {
		age, err := d.sources.Age(record, tail)
		if err != nil && d.ctx.Err() == nil {
			d.config.Logger.Error("Cannot tell whether a record comes before or after those that hold its key, so it waits; will try again", err,
				watermill.LogFields{"topic": record.Topic, "kafka_partition": record.Partition, "kafka_partition_offset": record.Offset})
			retry.Sleep(time.Second, d.ctx.Done())
		}
		d.ages.end(record, age)
	})
}
