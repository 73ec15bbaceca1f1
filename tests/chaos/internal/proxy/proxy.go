// Package proxy carries one member's connections to the brokers, and cuts them.
package proxy

import (
	"context"
	"net"
	"sync"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
)

// Proxy listens on a loopback port for each broker.
type Proxy struct {
	// Addresses maps each broker's address to the port that leads there.
	Addresses map[string]string

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu        sync.Mutex
	open      map[*net.TCPConn]struct{} // the member's ends
	resetting bool
	flowing   chan struct{} // closed while bytes may pass
}

// New starts to listen.
func New(brokers []string) (*Proxy, error) {
	p := &Proxy{Addresses: map[string]string{}, open: map[*net.TCPConn]struct{}{}, flowing: make(chan struct{})}
	close(p.flowing)
	p.ctx, p.cancel = context.WithCancel(context.Background())
	for _, broker := range brokers {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			p.Close()
			return nil, err
		}
		context.AfterFunc(p.ctx, func() { _ = listener.Close() })
		p.Addresses[broker] = listener.Addr().String()
		p.workers.Go(func() {
			for {
				conn, err := listener.AcceptTCP()
				if err != nil {
					return
				}
				p.workers.Go(func() { p.serve(conn, broker) })
			}
		})
	}
	return p, nil
}

// Reset resets every connection, and each new one until heal is called.
func (p *Proxy) Reset() (heal func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resetting = true
	for conn := range p.open {
		reset(conn)
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.resetting = false
	}
}

// Silence lets nothing pass, not even a close, until heal is called. What was sent
// meanwhile then arrives late, as when a network comes back.
func (p *Proxy) Silence() (heal func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	flowing := make(chan struct{})
	p.flowing = flowing
	return func() { close(flowing) }
}

// Close ends all connections, and waits for their goroutines.
func (p *Proxy) Close() {
	p.cancel()
	p.workers.Wait()
}

func (p *Proxy) serve(member *net.TCPConn, address string) {
	if !p.admit(member) {
		reset(member)
		return
	}
	defer p.forget(member)
	broker, err := cluster.Loopback{}.DialContext(p.ctx, "tcp", address)
	if err != nil {
		reset(member)
		return
	}
	hangUp := func() { _, _ = member.Close(), broker.Close() }
	defer context.AfterFunc(p.ctx, hangUp)()
	p.workers.Go(func() {
		defer hangUp()
		p.forward(member, broker)
	})
	defer hangUp()
	p.forward(broker, member)
}

func (p *Proxy) forward(to, from net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		p.mu.Lock()
		flowing := p.flowing
		p.mu.Unlock()
		select {
		case <-flowing:
		case <-p.ctx.Done():
			return
		}
		if _, failed := to.Write(buffer[:n]); err != nil || failed != nil {
			return
		}
	}
}

func (p *Proxy) admit(conn *net.TCPConn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.resetting {
		p.open[conn] = struct{}{}
	}
	return !p.resetting
}

func (p *Proxy) forget(conn *net.TCPConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, conn)
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}
