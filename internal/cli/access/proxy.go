package access

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"

	"github.com/millrace/millrace/internal/author"
)

// proxy takes the user's name from a header, which a proxy has set after logging the user in.
type proxy struct {
	header  string
	trusted []netip.Prefix
}

var headerName = regexp.MustCompile(`^[\w-]+$`)

func newProxy(header string, addresses []string) (*proxy, error) {
	switch {
	case header == "":
		return nil, errors.New("--trusted-proxy needs --user-header, the header in which the proxy names the user, such as X-Forwarded-User")
	case !headerName.MatchString(header):
		return nil, errors.New("--user-header takes only a header's name, such as X-Forwarded-User")
	case slices.Contains([]string{"Authorization", "Proxy-Authorization", "Cookie"}, http.CanonicalHeaderKey(header)):
		return nil, fmt.Errorf("--user-header %s would put secrets into the history; give a header that holds only the user's name", header)
	case len(addresses) == 0:
		return nil, errors.New("--user-header needs --trusted-proxy, the proxy's address, since anybody can send a header")
	}
	p := &proxy{header: header}
	for _, text := range addresses {
		prefix, err := netip.ParsePrefix(text)
		if address, notOne := netip.ParseAddr(text); notOne == nil {
			prefix, err = address.Unmap().Prefix(address.Unmap().BitLen())
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("--trusted-proxy %q is neither an IP address nor a range such as 10.0.4.0/24", text)
		case prefix.Bits() == 0:
			return nil, fmt.Errorf("--trusted-proxy %s would let anybody claim any name; give the proxy's own addresses", text)
		}
		p.trusted = append(p.trusted, prefix)
	}
	return p, nil
}

func (p *proxy) userOf(r *http.Request) (string, *refusal) {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // No prefix contains the zero address.
	from := peer.Addr().Unmap().WithZone("")
	if !slices.ContainsFunc(p.trusted, func(prefix netip.Prefix) bool { return prefix.Contains(from) }) {
		return "", &refusal{http.StatusForbidden, fmt.Sprintf("This console is reached only through its proxy, and %s is not a --trusted-proxy.", from)}
	}
	// A second value means that the proxy has added its own to the browser's.
	names := r.Header.Values(p.header)
	if len(names) != 1 || !isUserName(names[0]) {
		return "", &refusal{http.StatusForbidden, fmt.Sprintf("The proxy has not said who you are. It must send %s once, with a name of up to %d bytes.", p.header, author.LongestName)}
	}
	return names[0], nil
}
