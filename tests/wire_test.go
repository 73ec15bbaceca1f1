package tests

import (
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

// wire stands between a subscriber and either kind of broker, to count requests and to break them.
type wire struct {
	mu         sync.Mutex
	open       map[*wireConn]bool
	requests   map[kmsg.Key]int
	dials      int
	down       bool       // dials fail
	silent     bool       // requests vanish
	gone       string     // dials of this address fail
	held       []kmsg.Key // these requests wait for release
	release    chan struct{}
	muted      []kmsg.Key                     // these requests vanish
	broken     map[kmsg.Key]bool              // these requests break their connection
	unanswered func(key kmsg.Key, n int) bool // the n-th request of its kind arrives, but its answer does not
}

var errWire = errors.New("broken by the test")

func tap(config *millrace.SubscriberConfig) *wire { return tapSarama(config.OverwriteSaramaConfig) }

func tapSarama(config *sarama.Config) *wire {
	w := &wire{open: map[*wireConn]bool{}, requests: map[kmsg.Key]int{}, broken: map[kmsg.Key]bool{}}
	config.Net.Proxy.Enable = true
	config.Net.Proxy.Dialer = w
	return w
}

func (w *wire) Dial(network, address string) (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dials++
	if w.down || address == w.gone {
		return nil, errWire
	}
	conn, err := net.Dial(network, address) //nolint:noctx // the interface has no context
	if err != nil {
		return nil, err
	}
	c := &wireConn{Conn: conn, wire: w}
	w.open[c] = true
	return c, nil
}

// setDown cuts every connection and refuses new ones, or allows them again.
func (w *wire) setDown(down bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.down = down
	for c := range w.open {
		if down {
			_ = c.Conn.Close()
		}
	}
}

func (w *wire) setSilent() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.silent = true
}

// mute makes the requests of some kinds vanish, and no others.
func (w *wire) mute(keys ...kmsg.Key) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.silent, w.muted = false, keys
}

// hold delays the requests of some kinds until release is called.
func (w *wire) hold(keys ...kmsg.Key) (release func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held, w.release = keys, make(chan struct{})
	return sync.OnceFunc(func() { close(w.release) })
}

// loseBroker cuts the connections to an address, for good.
func (w *wire) loseBroker(address string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.gone = address
	for c := range w.open {
		if c.RemoteAddr().String() == address {
			_ = c.Conn.Close()
		}
	}
}

func (w *wire) setUnanswered(unanswered func(key kmsg.Key, n int) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unanswered = unanswered
}

func (w *wire) setBroken(key kmsg.Key, broken bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.broken[key] = broken
}

func (w *wire) count(keys ...kmsg.Key) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, key := range keys {
		n += w.requests[key]
	}
	return n
}

func (w *wire) dialled() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.dials
}

func (w *wire) sockets() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.open)
}

type wireConn struct {
	net.Conn
	wire *wire
	deaf atomic.Bool
}

func (c *wireConn) Read(buffer []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(buffer); err != nil || !c.deaf.Load() {
			return n, err
		}
	}
}

// Write gets one whole request: its length, then its key.
func (c *wireConn) Write(request []byte) (int, error) {
	key := kmsg.Key(binary.BigEndian.Uint16(request[4:]))
	c.wire.mu.Lock()
	c.wire.requests[key]++
	if c.wire.unanswered != nil && c.wire.unanswered(key, c.wire.requests[key]) {
		c.deaf.Store(true)
	}
	silent, broken := c.wire.silent || slices.Contains(c.wire.muted, key), c.wire.broken[key]
	held, release := slices.Contains(c.wire.held, key), c.wire.release
	c.wire.mu.Unlock()

	if held {
		<-release
	}
	switch {
	case broken:
		_ = c.Conn.Close()
		return 0, errWire
	case silent:
		return len(request), nil
	}
	return c.Conn.Write(request)
}

func (c *wireConn) Close() error {
	c.wire.mu.Lock()
	delete(c.wire.open, c)
	c.wire.mu.Unlock()
	return c.Conn.Close()
}
