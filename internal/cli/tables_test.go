package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestColumnsThatDoNotFitMoveBelowTheirRow(t *testing.T) {
	written := func(width int) string {
		p := page{width: width}
		p.tableWithRemarks(fold([][]string{
			{"CAUSE", "HELD", "FIRST", "GROUP", "HANDLER"},
			{"3f2a9c01b7de", "-", "2026-03-01T12:00:04Z", "billing", "charge"},
			{"9cf24ab0f1bb", "-", "2026-03-01T12:00:05Z", "shipping", "-"},
		}, []string{"", "timeout", ""}, width))
		return p.String()
	}
	require.Equal(t, `CAUSE         FIRST
3f2a9c01b7de  2026-03-01T12:00:04Z
  group: billing; handler: charge
  timeout
9cf24ab0f1bb  2026-03-01T12:00:05Z
  group: shipping
`, written(43))
	require.Contains(t, written(52), "billing\n  handler: charge\n  timeout\n")
	require.Contains(t, written(53), "billing   charge\n  timeout\n")
	require.Equal(t, written(53), written(0))
}

func TestErrorGoesBeforeTheTimeOnlyWhereItWouldBeCut(t *testing.T) {
	for width, want := range map[int]string{0: "ID PARKED SOURCE ERROR KEY", 32: "ID PARKED SOURCE ERROR KEY", 31: "ID SOURCE ERROR PARKED KEY"} {
		rows := errorBeforeTime([][]string{{"ID", "PARKED", "SOURCE", "ERROR", "KEY"}, {"id", "parked", "source", "error, whole", "key"}}, width)
		require.Equal(t, want, strings.Join(rows[0], " "))
		require.Equal(t, strings.ToLower(want), strings.ReplaceAll(strings.Join(rows[1], " "), ", whole", ""))
	}
}
