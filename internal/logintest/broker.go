package logintest

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Login is what a client has sent to log in with OAUTHBEARER.
type Login struct {
	Token      string
	Extensions []string // are sorted, and each is name=value
}

// Broker is a kfake with the topic "orders" that offers only OAUTHBEARER, which kfake itself lacks.
// It admits every token, and notes it for the test to judge.
type Broker struct {
	Address string

	mu     sync.Mutex
	logins []Login
}

// NewBroker asks clients to log in again within session, unless that is 0.
func NewBroker(t *testing.T, session time.Duration) *Broker {
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	t.Cleanup(cluster.Close)
	b := &Broker{Address: cluster.ListenAddrs()[0]}
	cluster.ControlKey(kmsg.SASLHandshake.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
		response.SupportedMechanisms = []string{"OAUTHBEARER"}
		if request.(*kmsg.SASLHandshakeRequest).Mechanism != "OAUTHBEARER" {
			response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		}
		return response, nil, true
	})
	cluster.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		b.note(string(request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes))
		response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		response.SessionLifetimeMillis = session.Milliseconds()
		return response, nil, true
	})
	return b
}

// note reads the client's first message of RFC 7628.
func (b *Broker) note(message string) {
	fields := strings.Split(strings.TrimRight(message, "\x01"), "\x01")
	b.mu.Lock()
	defer b.mu.Unlock()
	b.logins = append(b.logins, Login{strings.TrimPrefix(fields[1], "auth=Bearer "), slices.Sorted(slices.Values(fields[2:]))})
}

// Logins returns those so far.
func (b *Broker) Logins() []Login {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.logins)
}
