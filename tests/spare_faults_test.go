package tests

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// blockedListener is a broker at its max.connections: once it is full, new connections get no answer, and the open ones go on.
type blockedListener struct {
	*wire
	full atomic.Bool
}

func (b *blockedListener) Dial(network, address string) (net.Conn, error) {
	conn, err := b.wire.Dial(network, address)
	if err == nil && b.full.Load() {
		conn.(*wireConn).deaf.Store(true)
	}
	return conn, err
}

func TestBacklogIsReadIfTheSecondConnectionGetsNoAnswer(t *testing.T) {
	t.Parallel()
	tp := newTopicOfOneBroker(t, 4)
	tp.publish(1)
	config := tp.config(setup{model: plain.model, membership: groupless})
	listener := &blockedListener{wire: tap(&config)}
	config.OverwriteSaramaConfig.Net.Proxy.Dialer = listener
	var l ledger
	m := tp.subscribe(config)
	held := m.takeExactly(4)
	listener.full.Store(true)
	dials := listener.dialled()

	tp.publishSized(40, 100_000)
	for _, msg := range held {
		l.ack(msg)
	}
	began := time.Now()
	m.handle(l.ack)
	l.requireEachOnceInOrder(tp)
	require.Greater(t, listener.dialled(), dials)
	require.Less(t, time.Since(began), 9*time.Second, "no partition waits for the check that comes every 10 s")
}
