package conn

import (
	"context"
	"net"
	"sync"

	"github.com/IBM/sarama"
)

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// dialer dials as the sarama config says, and remembers its open sockets.
type dialer struct {
	dial   dialFunc
	ctx    context.Context // ends when severed
	cancel context.CancelFunc

	mu      sync.Mutex
	open    map[*socket]struct{}
	closing chan struct{} // is closed, and replaced, by closeAll
}

func newDialer(config *sarama.Config) *dialer {
	d := &dialer{open: map[*socket]struct{}{}, closing: make(chan struct{})}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	if config.Net.Proxy.Enable {
		d.dial = cancellable(config.Net.Proxy.Dialer.Dial)
	} else {
		direct := net.Dialer{Timeout: config.Net.DialTimeout, KeepAlive: config.Net.KeepAlive, LocalAddr: config.Net.LocalAddr}
		d.dial = direct.DialContext
	}
	return d
}

// cancellable stops waiting for dial when ctx ends, and closes what it returns later.
func cancellable(dial func(network, address string) (net.Conn, error)) dialFunc {
	type result struct {
		conn net.Conn
		err  error
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		done := make(chan result)
		go func() {
			conn, err := dial(network, address)
			select {
			case done <- result{conn, err}:
			case <-ctx.Done():
				if err == nil {
					_ = conn.Close()
				}
			}
		}()
		select {
		case r := <-done:
			return r.conn, r.err
		case <-ctx.Done():
			return nil, net.ErrClosed
		}
	}
}

// Dial implements proxy.Dialer.
func (d *dialer) Dial(network, address string) (net.Conn, error) {
	if d.severed() {
		return nil, net.ErrClosed
	}
	conn, err := d.dial(d.ctx, network, address)
	if err != nil {
		return nil, err
	}
	if _, ok := conn.(net.PacketConn); ok && network != "tcp" {
		// With ResolveCanonicalBootstrapServers, DNS is dialled here too, and needs the concrete type.
		return conn, nil
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.severed() {
		_ = conn.Close()
		return nil, net.ErrClosed
	}
	s := &socket{Conn: conn, dialer: d}
	d.open[s] = struct{}{}
	return s, nil
}

func (d *dialer) severed() bool { return d.ctx.Err() != nil }

func (d *dialer) sever() {
	d.cancel()
	d.closeAll()
}

func (d *dialer) closeAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for s := range d.open {
		_ = s.Conn.Close()
	}
	clear(d.open)
	close(d.closing)
	d.closing = make(chan struct{})
}

// nextClosing returns a channel that the next closeAll closes.
func (d *dialer) nextClosing() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.closing
}

type socket struct {
	net.Conn
	dialer *dialer
}

func (s *socket) Close() error {
	s.dialer.mu.Lock()
	delete(s.dialer.open, s)
	s.dialer.mu.Unlock()
	return s.Conn.Close()
}
