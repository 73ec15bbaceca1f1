package fetch

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRequestTakesTheBacklogsThatHaveWaitedLongestAndMoreOfAFarBroker(t *testing.T) {
	var routes []*route
	for i := range 41 {
		r := &route{stream: &Stream{}, askedAt: time.Unix(int64(i), 0)}
		r.stream.behind.Store(i < 40)
		r.stream.bytes.Store(4 << 20)
		routes = append(routes, r)
	}
	for trip, backlogs := range map[time.Duration]int{100 * time.Microsecond: 8, 2 * time.Millisecond: 16, time.Second: 32} {
		l, asked := &line{trip: trip, most: mostBytes, share: 1 << 20}, slices.Clone(routes)
		slices.Reverse(asked)
		require.True(t, slices.Equal(slices.Concat(routes[:backlogs], routes[40:]), l.ration(asked)), "a round trip of %v", trip)
	}
}
