package browser

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/console"
)

const prefix = "/admin/kafka/"

var onCall = console.User{Name: "on-call", See: true, SeePayloads: true, Act: true}

// site is a program that serves a console under a prefix.
type site struct {
	address string
	user    atomic.Pointer[console.User] // sends every request
	down    atomic.Bool                  // makes it answer as a proxy does whose console is gone
}

func serve(t *testing.T, config console.Config) *site {
	t.Helper()
	s := &site{}
	s.user.Store(&onCall)
	config.Identify = func(*http.Request) console.User { return *s.user.Load() }
	c, err := console.New(config)
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.HandleFunc(prefix, func(w http.ResponseWriter, r *http.Request) {
		if s.down.Load() {
			http.Error(w, "no upstream", http.StatusBadGateway)
			return
		}
		c.ServeHTTP(w, r)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		require.NoError(t, c.Close())
		server.Close()
	})
	s.address = server.URL + prefix
	return s
}
