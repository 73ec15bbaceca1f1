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
	fits   func(request []byte) bool
	caught chan *Caught
}

// Trap sets a trap, which the caller must Await. A proxy has one trap for a key at a time.
func (p *Proxy) Trap(key kmsg.Key) *Trap { return p.TrapIf(key, func([]byte) bool { return true }) }

// TrapIf is Trap for the next request whose bytes fit.
func (p *Proxy) TrapIf(key kmsg.Key, fits func(request []byte) bool) *Trap {
	t := &Trap{proxy: p, key: key, fits: fits, caught: make(chan *Caught, 1)}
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
	if t.proxy.takeTrap(t.key, nil) == nil { // A request has sprung the trap just now.
		return <-t.caught
	}
	return nil
}

// takeTrap removes the trap for a key and returns it, or nil if there is none. It leaves a trap that the request, unless that is nil, does not fit.
func (p *Proxy) takeTrap(key kmsg.Key, request []byte) *Trap {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.traps[key]
	if t == nil || request != nil && !t.fits(request) {
		return nil
	}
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
	t := p.takeTrap(key, request)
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
	var response kmsg.EndTxnResponse
	if err := c.deliver(ctx, &response); err != nil {
		return err
	}
	return kerr.ErrorForCode(response.ErrorCode)
}

// CommitOffsets is like EndTransaction, for an OffsetCommit.
func (c *Caught) CommitOffsets(ctx context.Context) error {
	var response kmsg.OffsetCommitResponse
	err := c.deliver(ctx, &response)
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			err = errors.Join(err, kerr.ErrorForCode(partition.ErrorCode))
		}
	}
	return err
}

func (c *Caught) deliver(ctx context.Context, response kmsg.Response) error {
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
	response.SetVersion(int16(binary.BigEndian.Uint16(c.request[sizeBytes+keyBytes:])))
	return readAnswer(broker, response)
}

// readAnswer fills in a response whose version is set.
func readAnswer(broker io.Reader, response kmsg.Response) error {
	var size uint32
	if err := binary.Read(broker, binary.BigEndian, &size); err != nil {
		return err
	}
	answer := make([]byte, size)
	if _, err := io.ReadFull(broker, answer); err != nil {
		return err
	}
	header := 4 // The header is the correlation id and, in the flexible versions, an empty list of tags.
	if response.IsFlexible() {
		header++
	}
	if len(answer) < header {
		return errors.New("the answer is shorter than its header")
	}
	return response.ReadFrom(answer[header:])
}
