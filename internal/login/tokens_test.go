package login_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/login"
)

var errDown = errors.New("down")

// issuer numbers its tokens by the requests, and each is good for an hour.
type issuer struct {
	asked        atomic.Int32
	down, silent atomic.Bool
}

func (i *issuer) issue(ctx context.Context) (string, time.Time, error) {
	serial := int(i.asked.Add(1))
	if i.silent.Load() {
		<-ctx.Done()
		return "", time.Time{}, ctx.Err()
	}
	if i.down.Load() {
		return "", time.Time{}, errDown
	}
	return strconv.Itoa(serial), time.Now().Add(time.Hour), nil
}

// start returns once the first token is issued.
func start(t *testing.T) (*issuer, *login.Tokens) {
	source := &issuer{}
	tokens := login.NewTokens(source.issue, login.DefaultTimeout, nil)
	requireToken(t, tokens, "1")
	return source, tokens
}

func requireToken(t *testing.T, tokens *login.Tokens, want string) {
	t.Helper()
	token, err := tokens.Token()
	require.NoError(t, err)
	require.Equal(t, want, token.Token)
}

func TestATokenIsRenewedAfterHalfOfItsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, tokens := start(t)
		time.Sleep(29 * time.Minute)
		requireToken(t, tokens, "1")
		time.Sleep(time.Minute)
		requireToken(t, tokens, "2")
	})
}

func TestATokenOutlastsAnIssuerThatFailsAndIsNotUsedAfterItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, tokens := start(t)
		source.down.Store(true)
		time.Sleep(59 * time.Minute)
		for range 10 {
			requireToken(t, tokens, "1")
		}
		require.EqualValues(t, 2, source.asked.Load(), "the issuer is flooded")

		time.Sleep(time.Minute)
		_, err := tokens.Token()
		require.ErrorIs(t, err, errDown)

		source.down.Store(false)
		time.Sleep(time.Second)
		requireToken(t, tokens, "4")
	})
}

func TestASilentIssuerDelaysALoginLittleWhileTheTokenIsGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, tokens := start(t)
		source.silent.Store(true)
		time.Sleep(45 * time.Minute)
		began := time.Now()
		requireToken(t, tokens, "1")
		require.Equal(t, time.Second, time.Since(began))

		time.Sleep(15 * time.Minute)
		began = time.Now()
		_, err := tokens.Token()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, login.DefaultTimeout, time.Since(began))
	})
}
