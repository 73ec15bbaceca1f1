// Package proxy carries one member's connections to the brokers, and cuts them.
package proxy

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
)

// Proxy listens on a loopback port for each broker.
type Proxy struct {
	// Addresses maps each broker's address to the port that leads there.
	Addresses map[string]string

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	everything, coordinator Gate
	fetches                 *Gate

	mu        sync.Mutex
	open      map[*net.TCPConn]struct{} // the member's ends
	resetting bool
	traps     map[kmsg.Key]*Trap
}

// New starts to listen. Fetch requests wait at the given gate, which proxies may share.
func New(brokers []string, fetches *Gate) (*Proxy, error) {
	p := &Proxy{Addresses: map[string]string{}, open: map[*net.TCPConn]struct{}{}, traps: map[kmsg.Key]*Trap{}, fetches: fetches}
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
func (p *Proxy) Silence() (heal func()) { return p.everything.Shut() }

// SilenceCoordinator holds back the requests of the group protocol, and the commits outside transactions, until heal
// is called. Other requests flow, also to the same broker, unless they are behind one on its connection.
func (p *Proxy) SilenceCoordinator() (heal func()) { return p.coordinator.Shut() }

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
	closeBoth := func() { _, _ = member.Close(), broker.Close() }
	defer context.AfterFunc(p.ctx, closeBoth)()
	p.workers.Go(func() {
		defer closeBoth()
		p.forwardResponses(member, broker)
	})
	defer closeBoth()
	p.forwardRequests(broker, member, address)
}

func (p *Proxy) forwardResponses(member, broker net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := broker.Read(buffer)
		if !p.everything.pass(p.ctx) {
			return
		}
		if _, failed := member.Write(buffer[:n]); err != nil || failed != nil {
			return
		}
	}
}

func (p *Proxy) forwardRequests(broker, member net.Conn, address string) {
	for {
		request, key, err := readRequest(member)
		if gate := p.gateFor(key); err == nil && gate != nil && !gate.pass(p.ctx) {
			return
		}
		if !p.everything.pass(p.ctx) || err != nil {
			return
		}
		switch p.fateOf(request, key, address) {
		case swallow:
			_, _ = io.Copy(io.Discard, member)
			return
		case hangUp:
			return
		case forward:
		}
		if _, err := broker.Write(request); err != nil {
			return
		}
	}
}

// gateFor returns nil for a request that only Silence holds back.
func (p *Proxy) gateFor(key kmsg.Key) *Gate {
	switch key {
	case kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.OffsetCommit, kmsg.OffsetFetch, kmsg.DescribeGroups:
		return &p.coordinator
	case kmsg.Fetch:
		return p.fetches
	default:
		return nil
	}
}

// A request begins with the size of the rest, its key, and its version.
const sizeBytes, keyBytes = 4, 2

// readRequest returns a whole request.
func readRequest(member io.Reader) (request []byte, key kmsg.Key, err error) {
	head := make([]byte, sizeBytes+keyBytes)
	if _, err := io.ReadFull(member, head); err != nil {
		return nil, 0, err
	}
	request = make([]byte, sizeBytes+max(binary.BigEndian.Uint32(head), keyBytes))
	_, err = io.ReadFull(member, request[copy(request, head):])
	return request, kmsg.Key(binary.BigEndian.Uint16(head[sizeBytes:])), err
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
