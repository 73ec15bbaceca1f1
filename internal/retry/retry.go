// Package retry has waits that can be cancelled.
package retry

import (
	"time"

	"github.com/cenkalti/backoff/v5"
)

// shortest keeps a caller that asks for no pause out of a busy loop.
const shortest = 50 * time.Millisecond

// Backoff gives pauses that double, with jitter. It is for one goroutine.
type Backoff struct{ pauses backoff.ExponentialBackOff }

// NewBackoff starts at first and grows to longest, unless first is longer.
func NewBackoff(first, longest time.Duration) *Backoff {
	return NewPauses(max(first, shortest), longest)
}

// NewPauses is NewBackoff for a bounded number of tries, whose pauses may be as short as nothing.
func NewPauses(first, longest time.Duration) *Backoff {
	first = max(first, 0)
	return &Backoff{backoff.ExponentialBackOff{
		InitialInterval:     first,
		MaxInterval:         max(first, longest),
		Multiplier:          2,
		RandomizationFactor: 0.2,
	}}
}

// Next returns the next pause.
func (b *Backoff) Next() time.Duration { return b.pauses.NextBackOff() }

// Wait sleeps for the next pause, as Sleep does.
func (b *Backoff) Wait(stop <-chan struct{}) bool { return Sleep(b.Next(), stop) }

// Reset goes back to the first pause.
func (b *Backoff) Reset() { b.pauses.Reset() }

// Sleep waits for d or until stop is closed, and reports whether stop is still open.
func Sleep(d time.Duration, stop <-chan struct{}) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-stop:
		}
	}
	return !Stopped(stop)
}

// Stopped reports whether stop is closed.
func Stopped(stop <-chan struct{}) bool {
	select {
	case <-stop:
		return true
	default:
		return false
	}
}

// Signal wakes whoever waits on ch, which needs a buffer, now or next. It never blocks.
func Signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
