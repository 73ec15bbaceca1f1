package proxy_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/proxy"
)

// toEcho returns a proxy for a server that echoes, and a way to connect through it.
func toEcho(t *testing.T) (*proxy.Proxy, func() (net.Conn, error)) {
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
	p, err := proxy.New([]string{server.Addr().String()})
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p, func() (net.Conn, error) {
		conn, err := cluster.Loopback{}.Dial("tcp", p.Addresses[server.Addr().String()])
		if err != nil {
			return nil, err
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn, echo(conn, 10*time.Second)
	}
}

func echo(conn net.Conn, patience time.Duration) error {
	if _, err := conn.Write([]byte{1}); err != nil {
		return err
	}
	return receive(conn, patience)
}

func receive(conn net.Conn, patience time.Duration) error {
	if err := conn.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

func TestSilenceHoldsBytesBackUntilItHeals(t *testing.T) {
	p, connect := toEcho(t)
	conn, err := connect()
	require.NoError(t, err)

	heal := p.Silence()
	assert.ErrorIs(t, echo(conn, 100*time.Millisecond), os.ErrDeadlineExceeded)
	heal()
	assert.NoError(t, receive(conn, 10*time.Second))
}

func TestResetEndsOldAndNewConnectionsUntilItHeals(t *testing.T) {
	p, connect := toEcho(t)
	conn, err := connect()
	require.NoError(t, err)

	heal := p.Reset()
	_, refused := connect()
	for _, err := range []error{echo(conn, 10*time.Second), refused} {
		assert.Error(t, err)
		assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	}
	heal()
	_, err = connect()
	assert.NoError(t, err)
}
