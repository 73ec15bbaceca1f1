package tests

import (
	"fmt"
	"strconv"
	"sync"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

const stuckKey = "stuck"

// publishKeyed writes n records to each partition. key gets a record's number there.
func (tp *topic) publishKeyed(n int, key func(n int) string) {
	tp.t.Helper()
	var records []*sarama.ProducerMessage
	value := make([]byte, 100)
	for range n {
		for partition := range int32(tp.partitions) {
			k := key(tp.published[partition])
			records = append(records, tp.nextRecord(partition, value))
			records[len(records)-1].Key = sarama.StringEncoder(k)
		}
	}
	tp.send(records...)
}

// stuckAt gives some records the stuck key, and each other its own.
func stuckAt(stuck func(n int) bool) func(int) string {
	return func(n int) string {
		if stuck(n) {
			return stuckKey
		}
		return strconv.Itoa(n)
	}
}

func keyOf(msg *message.Message) string {
	key, _ := millrace.MessageKeyFromCtx(msg.Context())
	return string(key)
}

// ackUnlessStuck nacks the stuck key.
func (l *ledger) ackUnlessStuck(msg *message.Message) {
	if keyOf(msg) == stuckKey {
		msg.Nack()
		return
	}
	l.ack(msg)
}

func (l *ledger) requireEachOnce(tp *topic) {
	tp.t.Helper()
	l.await(tp, tp.total())
	l.mu.Lock()
	defer l.mu.Unlock()
	require.Len(tp.t, l.handled, tp.total())
	require.Empty(tp.t, l.repeated, "handled twice")
}

// keyOrder watches, across members, that each key runs alone and succeeds in order.
type keyOrder struct {
	mu      sync.Mutex
	running map[string]bool
	last    map[string]int
	faults  []string
}

func (k *keyOrder) watch(msg *message.Message) (finish func(success bool)) {
	i := idOf(msg)
	key := fmt.Sprint(i.partition, "/", keyOf(msg))
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.running == nil {
		k.running, k.last = map[string]bool{}, map[string]int{}
	}
	if k.running[key] || i.n < k.last[key] {
		k.faults = append(k.faults, fmt.Sprintf("%s of key %s: beside another, or after %d", i, key, k.last[key]))
	}
	k.running[key] = true
	return func(success bool) {
		k.mu.Lock()
		defer k.mu.Unlock()
		if delete(k.running, key); success {
			k.last[key] = i.n
		}
	}
}
