// Package login keeps the tokens of SASL/OAUTHBEARER fresh, whoever issues them.
package login

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/sync/singleflight"
)

const (
	// DefaultTimeout is how long an issuer has to answer.
	DefaultTimeout = 10 * time.Second
	// renewalPatience is the longest that a login waits for a new token while the old one is still good.
	renewalPatience = time.Second
	// failurePause keeps the retries of many connections from flooding an issuer that fails.
	failurePause = time.Second
)

// Issue asks for a new token. Its error must not quote a secret.
type Issue func(ctx context.Context) (token string, expires time.Time, err error)

// Tokens is a sarama.AccessTokenProvider that gives one token to all connections. It asks for the next at the
// first login after half of the token's life. Brokers end a session with its token, and sarama logs in again
// shortly before that, so no timer is needed.
type Tokens struct {
	issue      Issue
	timeout    time.Duration
	extensions map[string]string
	renewals   singleflight.Group

	mu    sync.Mutex
	state state
}

type state struct {
	token   string
	expires time.Time
	renewAt time.Time // The issuer is not asked before this.
	failure error     // is from the last time that the issuer was asked
}

// NewTokens does not call issue. The extensions go to the broker with each token.
func NewTokens(issue Issue, timeout time.Duration, extensions map[string]string) *Tokens {
	return &Tokens{issue: issue, timeout: timeout, extensions: extensions}
}

// Token returns within the timeout. It fails only if the issuer has failed and the last token has expired.
func (t *Tokens) Token() (*sarama.AccessToken, error) {
	if held := t.held(); !time.Now().Before(held.renewAt) {
		renewed := t.renewals.DoChan("", t.renew)
		select {
		case <-renewed:
		case <-time.After(min(renewalPatience, time.Until(held.expires)/2)):
			if !time.Now().Before(held.expires) {
				<-renewed
			}
		}
	}
	held := t.held()
	if held.failure != nil && !time.Now().Before(held.expires) {
		return nil, held.failure
	}
	return &sarama.AccessToken{Token: held.token, Extensions: t.extensions}, nil
}

// String keeps the token out of logs.
func (*Tokens) String() string { return "OAUTHBEARER tokens" }

func (t *Tokens) held() state {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state
}

// renew has the shape that singleflight asks for. Its result is in the state.
func (t *Tokens) renew() (any, error) {
	if time.Now().Before(t.held().renewAt) { // Another renewal has just ended.
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), t.timeout)
	defer cancel()
	token, expires, err := t.issue(ctx)

	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.state.failure, t.state.renewAt = err, time.Now().Add(failurePause)
	} else {
		t.state = state{token: token, expires: expires, renewAt: time.Now().Add(time.Until(expires) / 2)}
	}
	return nil, nil
}
