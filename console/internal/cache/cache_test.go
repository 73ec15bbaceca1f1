package cache

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/tasks"
)

func TestSlowReadingIsKeptLongerButOnlyForAMinute(t *testing.T) {
	for took, kept := range map[time.Duration]time.Duration{time.Millisecond: 5 * time.Second, 10 * time.Second: 40 * time.Second, time.Hour: time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			work := tasks.NewGroup(context.Canceled)
			defer work.Wait()
			c := New(work, Options{FreshFor: 5 * time.Second, Keys: 1, Slots: make(chan struct{}, 1)}, func(_ context.Context, _ string, readings int) (int, error) {
				if readings == 0 {
					time.Sleep(took)
				}
				return readings + 1, nil
			})
			readingsAfter := func(wait time.Duration) int {
				time.Sleep(wait)
				c.Peek("orders")
				synctest.Wait()
				return c.Peek("orders").Value
			}
			require.Zero(t, readingsAfter(0))
			require.Equal(t, 1, readingsAfter(took+kept-time.Second), took)
			require.Equal(t, 2, readingsAfter(2*time.Second), took)
		})
	}
}
