package conn

import (
	"net"

	"github.com/IBM/sarama"
)

// install makes config dial through d, and has d end its waits for a token.
func (d *dialer) install(config *sarama.Config) {
	config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, d
	if provider := config.Net.SASL.TokenProvider; provider != nil {
		config.Net.SASL.TokenProvider = interruptibleTokens{provider, d}
	}
}

// interruptibleTokens stops waiting for a token when the dialer closes its sockets. sarama asks for the
// token while it holds the connection's lock, so a silent token server would hold up every request, and Close.
type interruptibleTokens struct {
	provider sarama.AccessTokenProvider
	dialer   *dialer
}

// Token leaves a call that it has given up to end at the provider's own timeout.
func (t interruptibleTokens) Token() (*sarama.AccessToken, error) {
	type result struct {
		token *sarama.AccessToken
		err   error
	}
	closed := t.dialer.nextClosing()
	done := make(chan result, 1)
	go func() {
		token, err := t.provider.Token()
		done <- result{token, err}
	}()
	select {
	case r := <-done:
		return r.token, r.err
	case <-closed:
	case <-t.dialer.ctx.Done():
	}
	return nil, net.ErrClosed
}
