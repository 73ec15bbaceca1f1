package tests

import (
	"fmt"

	"github.com/millrace/millrace"
)

// sumStats adds up a figure over the member's partitions.
func (m *member) sumStats(figure func(millrace.PartitionStats) int) (sum int) {
	for _, partition := range m.Stats() {
		sum += figure(partition)
	}
	return sum
}

// awaitRecordsOf waits until the member has fetched records of n partitions.
func (m *member) awaitRecordsOf(n int) {
	m.t.Helper()
	until(m.t, fmt.Sprintf("%d partitions have records", n), func() bool {
		return m.sumStats(func(p millrace.PartitionStats) int { return min(p.Buffered, 1) }) == n
	})
}
