package tests

import (
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
)

// id names the n-th record that a test published to a partition.
type id struct {
	partition int32
	n         int
}

func (i id) String() string { return fmt.Sprintf("%d/%d", i.partition, i.n) }

func idOf(msg *message.Message) (i id) {
	if _, err := fmt.Sscanf(msg.UUID, "%d/%d", &i.partition, &i.n); err != nil {
		panic(fmt.Sprintf("message %q is not a test's: %v", msg.UUID, err))
	}
	return i
}

// ledger records the messages that were handled with success, by any member.
type ledger struct {
	mu       sync.Mutex
	handled  map[id]bool
	repeated []id
	early    []id // handled before the record ahead of them
}

func (l *ledger) record(msg *message.Message) {
	i := idOf(msg)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.handled == nil {
		l.handled = map[id]bool{}
	}
	if l.handled[i] {
		l.repeated = append(l.repeated, i)
	}
	if i.n > 0 && !l.handled[id{i.partition, i.n - 1}] {
		l.early = append(l.early, i)
	}
	l.handled[i] = true
}

func (l *ledger) ack(msg *message.Message) {
	l.record(msg)
	msg.Ack()
}

func (l *ledger) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.handled)
}

func (l *ledger) await(tp *topic, n int) {
	tp.t.Helper()
	until(tp.t, fmt.Sprintf("%d messages are handled", n), func() bool { return l.count() >= n })
}

// requireAllInOrder waits for every published record. It allows repeats.
func (l *ledger) requireAllInOrder(tp *topic) {
	tp.t.Helper()
	l.await(tp, tp.total())
	l.mu.Lock()
	defer l.mu.Unlock()
	require.Len(tp.t, l.handled, tp.total())
	require.Empty(tp.t, l.early, "out of order")
}

func (l *ledger) requireEachOnceInOrder(tp *topic) {
	tp.t.Helper()
	l.requireAllInOrder(tp)
	l.mu.Lock()
	defer l.mu.Unlock()
	require.Empty(tp.t, l.repeated, "handled twice")
}
