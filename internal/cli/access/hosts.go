package access

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// hosts are the names that the console answers to, beside localhost and its own addresses.
// Any other name may be a stranger's, pointed at this machine so that their page can read ours.
type hosts []string

var hostName = regexp.MustCompile(`^[a-z0-9_][a-z0-9_.-]*$`)

func parseHosts(given []string) (all hosts, err error) {
	for _, text := range given {
		name := bareHost(text)
		if _, err := netip.ParseAddr(name); err != nil && !hostName.MatchString(name) {
			return nil, fmt.Errorf("--allow-host %q is not a host's name; give one such as console.example.com, with no scheme, path or wildcard", text)
		}
		all = append(all, name)
	}
	return all, nil
}

// include ignores the port, which a tunnel or a proxy changes.
func (h hosts) include(r *http.Request) bool {
	name := bareHost(r.Host)
	if name == "localhost" || slices.Contains(h, name) {
		return true
	}
	address, err := netip.ParseAddr(name)
	if err != nil {
		return false
	}
	local, known := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return address.IsLoopback() || known && local.AddrPort().Addr().Unmap() == address
}

// bareHost returns a host in lower case, without its port, brackets and final dot.
func bareHost(host string) string {
	if address, err := netip.ParseAddr(host); err == nil {
		return address.String()
	}
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
}
