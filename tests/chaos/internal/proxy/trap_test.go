package proxy_test

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/proxy"
)

func TestATrapHoldsOneRequestUntilItsFateIsDecided(t *testing.T) {
	p, connect := toEcho(t, &proxy.Gate{})
	catch := func() (net.Conn, *proxy.Caught) {
		trap := p.Trap(kmsg.EndTxn)
		conn, err := connect()
		require.NoError(t, err, "other requests pass")
		require.ErrorIs(t, echo(conn, kmsg.EndTxn, 100*time.Millisecond), os.ErrDeadlineExceeded)
		caught := trap.Await(t.Context(), 10*time.Second)
		require.NotNil(t, caught)
		return conn, caught
	}

	conn, caught := catch()
	caught.Forward()
	assert.NoError(t, receive(conn, 10*time.Second))
	assert.NoError(t, echo(conn, kmsg.EndTxn, 10*time.Second), "the trap is gone")

	conn, caught = catch()
	caught.Swallow()
	assert.ErrorIs(t, echo(conn, kmsg.Metadata, 100*time.Millisecond), os.ErrDeadlineExceeded)

	conn, caught = catch()
	caught.HangUp()
	assert.ErrorIs(t, receive(conn, 10*time.Second), io.EOF)
}

func TestATrapThatCaughtNothingIsGone(t *testing.T) {
	p, connect := toEcho(t, &proxy.Gate{})
	assert.Nil(t, p.Trap(kmsg.Metadata).Await(t.Context(), time.Millisecond))
	_, err := connect()
	assert.NoError(t, err)
}

func TestACaughtEndTxnIsDeliveredAfterTheProxyHasClosed(t *testing.T) {
	for version, refusal := range map[int16]*kerr.Error{1: kerr.InvalidProducerEpoch, 3: kerr.ProducerFenced} {
		broker, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(t, err)
		t.Cleanup(func() { _ = broker.Close() })
		request := kmsg.NewRequestFormatter().AppendRequest(nil, &kmsg.EndTxnRequest{Version: version, Commit: true}, 1)
		go answerEach(broker, len(request), kmsg.EndTxnResponse{Version: version, ErrorCode: refusal.Code})

		p, err := proxy.New([]string{broker.Addr().String()}, &proxy.Gate{})
		require.NoError(t, err)
		trap := p.Trap(kmsg.EndTxn)
		member, err := cluster.Loopback{}.Dial("tcp", p.Addresses[broker.Addr().String()])
		require.NoError(t, err)
		t.Cleanup(func() { _ = member.Close() })
		_, err = member.Write(request)
		require.NoError(t, err)
		caught := trap.Await(t.Context(), 10*time.Second)
		p.Close()

		require.NotNil(t, caught)
		assert.ErrorIs(t, caught.EndTransaction(t.Context()), refusal)
	}
}

// answerEach reads one request of the given size from each connection, and answers it.
func answerEach(broker net.Listener, size int, response kmsg.EndTxnResponse) {
	answer := make([]byte, 8)
	if response.IsFlexible() {
		answer = append(answer, 0)
	}
	answer = response.AppendTo(answer)
	binary.BigEndian.PutUint32(answer, uint32(len(answer)-4))
	for conn, err := broker.Accept(); err == nil; conn, err = broker.Accept() {
		if _, err := io.ReadFull(conn, make([]byte, size)); err == nil {
			_, _ = conn.Write(answer)
		}
		_ = conn.Close()
	}
}
