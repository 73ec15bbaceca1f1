package flow

import (
	"sort"
	"time"
)

// simEvents is a heap with the earliest event at index 0. It stands in for heap.Of, which cannot be marked go:norace.
type simEvents []simEvent

//go:norace
func (h *simEvents) push(e simEvent) {
	*h = append(*h, e)
	events, i := *h, len(*h)-1
	for ; i > 0 && e.at < events[(i-1)/2].at; i = (i - 1) / 2 {
		events[i] = events[(i-1)/2]
	}
	events[i] = e
}

//go:norace
func (h *simEvents) pop() {
	events, last, i := *h, len(*h)-1, 0
	for child := 1; child < last; child = 2*i + 1 {
		if child+1 < last && events[child+1].at < events[child].at {
			child++
		}
		if events[child].at >= events[last].at {
			break
		}
		events[i], i = events[child], child
	}
	events[i], *h = events[last], events[:last]
}

// simMedian returns the median of latencies that are under an hour.
func simMedian(latencies []time.Duration) time.Duration {
	return time.Duration(sort.Search(int(time.Hour), func(d int) bool { return countUpTo(latencies, time.Duration(d)) > len(latencies)/2 }))
}

//go:norace
func countUpTo(latencies []time.Duration, most time.Duration) (n int) {
	for _, latency := range latencies {
		if latency <= most {
			n++
		}
	}
	return n
}
