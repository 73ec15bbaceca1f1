package serve

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
)

// resolver is net.Resolver's LookupNetIP.
type resolver func(ctx context.Context, network, host string) ([]netip.Addr, error)

// address is where the server listens.
type address struct {
	// bind has an IP address or no host, so that no second look-up can differ from the one that was checked.
	bind string
	// name is the host as it was given, unless that was an IP address.
	name     string
	loopback bool
}

func resolve(ctx context.Context, listen string, lookUp resolver) (address, error) {
	host, port, err := net.SplitHostPort(listen)
	if _, notPort := strconv.ParseUint(port, 10, 16); err != nil || notPort != nil {
		return address{}, fmt.Errorf("--listen %q is not host:port, such as 127.0.0.1:8080", listen)
	}
	if host == "" {
		return address{bind: listen}, nil
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return address{bind: listen, loopback: ip.IsLoopback()}, nil
	}
	ips, err := lookUp(ctx, "ip", host)
	if err != nil {
		return address{}, fmt.Errorf("--listen %s: %w", listen, err)
	}
	// Like net.Listen, it prefers IPv4.
	chosen := ips[max(0, slices.IndexFunc(ips, func(ip netip.Addr) bool { return ip.Unmap().Is4() }))]
	return address{
		bind: net.JoinHostPort(chosen.Unmap().String(), port), name: host,
		loopback: !slices.ContainsFunc(ips, func(ip netip.Addr) bool { return !ip.IsLoopback() }),
	}, nil
}

// shown returns a host:port that a browser on this machine can open, given where the server has come to listen.
func (a address) shown(bound netip.AddrPort) string {
	port := strconv.Itoa(int(bound.Port()))
	switch {
	case a.name != "":
		return net.JoinHostPort(a.name, port)
	case bound.Addr().IsUnspecified():
		return net.JoinHostPort("localhost", port)
	}
	return bound.String()
}
