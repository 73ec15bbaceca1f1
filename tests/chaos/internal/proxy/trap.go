package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
)

// answerTimeout bounds the wait for a broker's answer to a request that the proxy delivers by itself.
const answerTimeout = 5 * time.Second

// Trap catches the member's next request of one kind, before the broker sees it.
type Trap struct {
	proxy  *Proxy
	key    kmsg.Key
	caught chan *Caught
}

// Trap sets a trap, which the caller must Await. A proxy has one trap for a key at a time.
func (p *Proxy) Trap(key kmsg.Key) *Trap {
	t := &Trap{proxy: p, key: key, caught: make(chan *Caught, 1)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.traps[key] = t
	return t
}

// Await returns the request, or nil if none comes in time or ctx ends. The trap is gone afterwards.
func (t *Trap) Await(ctx context.Context, patience time.Duration) *Caught {
	select {
	case caught := <-t.caught:
		return caught
	case <-time.After(patience):
	case <-ctx.Done():
	}
	if t.proxy.takeTrap(t.key) == nil { // A request has sprung the trap just now.
		return <-t.caught
	}
	return nil
}

// takeTrap removes the trap for a key and returns it, or nil if there is none.
func (p *Proxy) takeTrap(key kmsg.Key) *Trap {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.traps[key]
	delete(p.traps, key)
	return t
}

// fate is what becomes of a request on the member's connection.
type fate int

const (
	forward fate = iota
	swallow
	hangUp
)

// fateOf waits for the decision on a request that springs a trap. Any other request is forwarded.
func (p *Proxy) fateOf(request []byte, key kmsg.Key, broker string) fate {
	t := p.takeTrap(key)
	if t == nil {
		return forward
	}
	caught := &Caught{Broker: broker, request: request, decided: make(chan fate, 1)}
	t.caught <- caught
	select {
	case decided := <-caught.decided:
		return decided
	case <-p.ctx.Done():
		return hangUp
	}
}

// Caught is a request in a trap. Its connection stands still until Forward, Swallow or HangUp is called. Only one of them may be.
type Caught struct {
	Broker  string // the address that the request is for
	request []byte
	decided chan fate
}

// Forward lets the request go on.
func (c *Caught) Forward() { c.decided <- forward }

// Swallow keeps the request, and all that follows on its connection, from the broker. The member hears nothing.
func (c *Caught) Swallow() { c.decided <- swallow }

// HangUp keeps the request from the broker, and closes its connection.
func (c *Caught) HangUp() { c.decided <- hangUp }

// EndTransaction delivers a caught EndTxn on a connection of its own, so the member never gets the answer.
// It returns nil if the broker has accepted the request. It works also after the proxy is closed.
func (c *Caught) EndTransaction(ctx context.Context) error {
	broker, err := cluster.Loopback{}.DialContext(ctx, "tcp", c.Broker)
	if err != nil {
		return err
	}
	defer func() { _ = broker.Close() }()
	if err := broker.SetDeadline(time.Now().Add(answerTimeout)); err != nil {
		return err
	}
	if _, err := broker.Write(c.request); err != nil {
		return err
	}
	return readEndTxnAnswer(broker, int16(binary.BigEndian.Uint16(c.request[sizeBytes+keyBytes:])))
}

// readEndTxnAnswer returns the error that the broker has answered with, if any.
func readEndTxnAnswer(broker io.Reader, version int16) error {
	var size uint32
	if err := binary.Read(broker, binary.BigEndian, &size); err != nil {
		return err
	}
	answer := make([]byte, size)
	if _, err := io.ReadFull(broker, answer); err != nil {
		return err
	}
	response := kmsg.EndTxnResponse{Version: version}
	header := 4 // The header is the correlation id and, in the flexible versions, an empty list of tags.
	if response.IsFlexible() {
		header++
	}
	if len(answer) < header {
		return errors.New("the answer to EndTxn is shorter than its header")
	}
	if err := response.ReadFrom(answer[header:]); err != nil {
		return err
	}
	return kerr.ErrorForCode(response.ErrorCode)
}
