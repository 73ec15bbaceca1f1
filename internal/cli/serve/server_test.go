package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/cli/access"
)

// lookUp stands in for DNS. These tests only check addresses, and never listen.
func lookUp(_ context.Context, _, host string) (ips []netip.Addr, err error) {
	for _, text := range map[string][]string{"here": {"::1", "127.0.0.1"}, "elsewhere": {"192.0.2.1"}, "both": {"127.0.0.1", "192.0.2.1"}}[host] {
		ips = append(ips, netip.MustParseAddr(text))
	}
	if ips == nil {
		return nil, errors.New("no such host")
	}
	return ips, nil
}

func TestOnlyLoopbackIsServedWithoutALogin(t *testing.T) {
	for listen, bind := range map[string]string{"127.0.0.1:80": "127.0.0.1:80", "[::1]:80": "[::1]:80", "here:80": "127.0.0.1:80"} {
		s, err := newServer(t.Context(), Options{Listen: listen}, lookUp)
		require.NoError(t, err)
		assert.Equal(t, bind, s.address.bind)
		assert.Empty(t, s.Warnings)
	}
	for _, listen := range []string{":80", "0.0.0.0:80", "[::]:80", "192.0.2.1:80", "elsewhere:80", "both:80"} {
		_, err := newServer(t.Context(), Options{Listen: listen}, lookUp)
		require.ErrorContains(t, err, "needs a login: give --htpasswd", listen)

		s, err := newServer(t.Context(), Options{Listen: listen, Access: access.Options{UserHeader: "X-User", Proxies: []string{"192.0.2.9"}}}, lookUp)
		require.NoError(t, err)
		require.Len(t, s.Warnings, 1)
		assert.Contains(t, s.Warnings[0], "plain HTTP")
	}
	_, err := newServer(t.Context(), Options{Listen: "nowhere:80"}, lookUp)
	require.EqualError(t, err, "--listen nowhere:80: no such host")
}

func TestAnswerMayTakeHoursButMayNotStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const parts = 200
		server, browser := net.Pipe()
		go func() {
			for range parts {
				time.Sleep(stalledTime - time.Second)
				_, _ = io.CopyN(io.Discard, browser, 1)
			}
		}()
		conn := stallConn{server, stalledTime}
		for range parts {
			_, err := conn.Write([]byte{0})
			require.NoError(t, err)
		}
		_, err := conn.Write([]byte{0})
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	})
}

func TestErrorLogWritesSafeLinesAndDoesNotFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := NewErrorLog(&out)
		log.Info("all is well", nil)
		for range 100 {
			log.With(nil).Error("cannot read", errors.New("a\x1b[2J\nb"), nil)
		}
		require.Equal(t, time.Now().Format(time.DateTime)+` warning: cannot read: a\x1b[2J\nb`+"\n", out.String())

		for n := range 100 {
			_, _ = fmt.Fprintln(log, "error", n)
		}
		require.Equal(t, linesPerMinute+1, strings.Count(out.String(), "\n"))
		require.Contains(t, out.String(), "more errors follow")

		time.Sleep(time.Minute)
		log.Error("still down", nil, nil)
		require.Contains(t, out.String(), "warning: still down\n")
	})
}
