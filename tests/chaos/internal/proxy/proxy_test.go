package proxy_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/proxy"
)

// toEcho returns a proxy for a server that echoes, and a way to connect through it.
func toEcho(t *testing.T, fetches *proxy.Gate) (*proxy.Proxy, func() (net.Conn, error)) {
	t.Helper()
	server, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			go func(conn net.Conn) {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}(conn)
		}
	}()
	p, err := proxy.New([]string{server.Addr().String()}, fetches)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p, func() (net.Conn, error) {
		conn, err := cluster.Loopback{}.Dial("tcp", p.Addresses[server.Addr().String()])
		if err != nil {
			return nil, err
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn, echo(conn, kmsg.Metadata, 10*time.Second)
	}
}

// requestBytes is the size of a request that is nothing but its length and key.
const requestBytes = 6

func echo(conn net.Conn, key kmsg.Key, patience time.Duration) error {
	if _, err := conn.Write([]byte{0, 0, 0, 2, 0, byte(key)}); err != nil {
		return err
	}
	return receive(conn, patience)
}

func receive(conn net.Conn, patience time.Duration) error {
	if err := conn.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, requestBytes))
	return err
}

func TestSilenceHoldsBytesBackUntilItHeals(t *testing.T) {
	p, connect := toEcho(t, &proxy.Gate{})
	conn, err := connect()
	require.NoError(t, err)

	heal := p.Silence()
	assert.ErrorIs(t, echo(conn, kmsg.Metadata, 100*time.Millisecond), os.ErrDeadlineExceeded)
	heal()
	assert.NoError(t, receive(conn, 10*time.Second))
}

func TestAGateHoldsBackOnlyItsOwnRequests(t *testing.T) {
	var fetches proxy.Gate
	p, connect := toEcho(t, &fetches)
	for _, c := range []struct {
		shut        func() func()
		held, flows kmsg.Key
	}{
		{p.SilenceCoordinator, kmsg.Heartbeat, kmsg.Fetch},
		{p.SilenceCoordinator, kmsg.OffsetCommit, kmsg.Produce},
		{fetches.Shut, kmsg.Fetch, kmsg.Heartbeat},
	} {
		open := c.shut()
		conn, err := connect()
		require.NoError(t, err)
		assert.NoError(t, echo(conn, c.flows, 10*time.Second), c.flows.Name())
		assert.ErrorIs(t, echo(conn, c.held, 100*time.Millisecond), os.ErrDeadlineExceeded, c.held.Name())
		open()
		assert.NoError(t, receive(conn, 10*time.Second), c.held.Name())
	}
}

func TestResetEndsOldAndNewConnectionsUntilItHeals(t *testing.T) {
	p, connect := toEcho(t, &proxy.Gate{})
	conn, err := connect()
	require.NoError(t, err)

	heal := p.Reset()
	_, refused := connect()
	for _, err := range []error{echo(conn, kmsg.Metadata, 10*time.Second), refused} {
		assert.Error(t, err)
		assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	}
	heal()
	_, err = connect()
	assert.NoError(t, err)
}
