package serve

import (
	"errors"
	"net"
	"time"
)

// stallListener gives each write of its connections a deadline of its own.
// An answer may then take any time, but a browser that stops reading is dropped.
type stallListener struct {
	net.Listener
	limit time.Duration
}

func (l stallListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return stallConn{conn, l.limit}, nil
}

type stallConn struct {
	net.Conn
	limit time.Duration
}

func (c stallConn) Write(b []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.limit)); err != nil {
		return 0, err
	}
	return c.Conn.Write(b)
}

// CloseWrite lets net/http deliver its refusal of a request that is too large, before it hangs up.
func (c stallConn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return errors.ErrUnsupported
}
