package cluster

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"
)

// Loopback dials loopback addresses and refuses all others, whatever a broker advertises.
type Loopback struct{}

// Dial is for sarama.
func (l Loopback) Dial(network, address string) (net.Conn, error) {
	return l.DialContext(context.Background(), network, address)
}

// DialContext is net.Dialer's.
func (Loopback) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if err := requireLoopback(address); err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: 5 * time.Second}
	return dialer.DialContext(ctx, network, address)
}

// requireLoopback takes no names, so it needs no look-up.
func requireLoopback(address string) error {
	if parsed, err := netip.ParseAddrPort(address); err != nil || !parsed.Addr().IsLoopback() {
		return fmt.Errorf("%q is not a loopback address with a port, such as 127.0.0.1:19092", address)
	}
	return nil
}
