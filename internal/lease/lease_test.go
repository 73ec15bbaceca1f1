package lease_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/lease"
)

const session, rebalance = 10 * time.Second, 60 * time.Second

func TestTermRunsFromWhenTheHeartbeatWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, sent := lease.New(session, rebalance), time.Now()
		time.Sleep(4 * time.Second) // the answer is slow
		term := l.Renew(lease.Heartbeat{Sent: sent, Member: "a"})
		require.Same(t, term, l.Await(nil))

		<-term.Context().Done()
		require.Equal(t, 9500*time.Millisecond, time.Since(sent))
		require.ErrorIs(t, l.Err(), lease.ErrExpired)
		require.Nil(t, l.Renew(lease.Heartbeat{Sent: sent, Member: "a"}), "an answer that comes too late")

		require.NotNil(t, l.Renew(lease.Heartbeat{Sent: time.Now(), Member: "a"}))
		require.False(t, term.Holds())
		require.NoError(t, l.Err())
	})
}

func TestRebalanceEndsTheTermUnlessGenerationsGoOnForming(t *testing.T) {
	for generations, want := range map[int32]time.Duration{1: 57 * time.Second, 2: 76 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			l, began := lease.New(session, rebalance), time.Now()
			term := l.Renew(lease.Heartbeat{Sent: began, Member: "a"})
			for term.Holds() {
				time.Sleep(time.Second)
				generation := min(int32(time.Since(began)/(20*time.Second)), generations-1)
				l.Renew(lease.Heartbeat{Sent: time.Now(), Member: "a", Generation: generation, Rebalancing: true})
			}
			require.Equal(t, want, time.Since(began))
		})
	}
}

func TestRebalanceOfUnknownAgeGivesNoTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, out := lease.New(session, rebalance), errors.New("out")
		term := l.Renew(lease.Heartbeat{Sent: time.Now(), Member: "a"})
		l.End(out)
		require.False(t, term.Holds())
		require.Nil(t, l.Renew(lease.Heartbeat{Sent: time.Now(), Member: "a", Rebalancing: true}))
		require.ErrorIs(t, l.Err(), out)
	})
}
