package fetch

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFetchIsTrimmedOnlyToBatchesOfOneKnownSize(t *testing.T) {
	const size = 1 << 20
	of := func(batches, bytes int) Walked {
		return Walked{Batches: batches, Records: 5 * batches, Bytes: batches * bytes}
	}
	for name, c := range map[string]struct {
		answers []Walked
		want    int
	}{
		"one fits":      {[]Walked{of(1, 600_000), of(1, 600_100)}, 600_100},
		"three fit":     {[]Walked{of(1, 300_000), of(3, 300_000)}, 900_000},
		"none fits":     {[]Walked{of(1, 2*size), of(1, 2*size)}, size},
		"one answer":    {[]Walked{of(1, 600_000)}, size},
		"uneven":        {[]Walked{of(1, 600_000), of(1, 600_000), of(1, 700_000)}, size},
		"small records": {[]Walked{{Batches: 1, Records: 6000, Bytes: 600_000}, {Batches: 1, Records: 6000, Bytes: 600_000}}, size},
		"compressed":    {[]Walked{of(1, 600_000), {Batches: 1, Records: 5, Bytes: 600_000, Compressed: true}}, size},
	} {
		var s Sizer
		for _, w := range c.answers {
			s.Learn(size, size, w, true)
		}
		require.GreaterOrEqual(t, int(s.Trim(size)), c.want, name)
		require.LessOrEqual(t, int(s.Trim(size)), min(size, c.want+c.want/50), name)
	}
}
