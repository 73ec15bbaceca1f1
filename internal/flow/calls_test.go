package flow_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/flow"
)

func TestCallTakesJustWhatTheRateAllowsAheadAndTheNextWaitsForThat(t *testing.T) {
	g := newClocked(flow.Config{MaxInFlight: 2})
	g.SetLimits(flow.Limits{Rate: 100})
	p := g.Join("a", func() {})
	_, ok := g.Ask(p.Start())
	size := 0
	for ; ok; size++ {
		_, ok = g.Extend(p, 200*time.Millisecond)
	}
	require.Equal(t, 21, size)
	require.False(t, p.Waits())

	_, ok = g.Ask(p.Start())
	require.False(t, ok)
	require.Equal(t, g.now+210*time.Millisecond, g.Serve())
}

func TestCallIsNotExtendedInAPauseOrBeforeAPartitionThatIsDue(t *testing.T) {
	for name, interfere := range map[string]func(g *clocked, p *flow.Partition){
		"nothing":  func(*clocked, *flow.Partition) {},
		"Pause":    func(g *clocked, p *flow.Partition) { g.SetPaused(p, true) },
		"PauseFor": func(g *clocked, _ *flow.Partition) { g.PauseFor(time.Second) },
		"another waits": func(g *clocked, _ *flow.Partition) {
			g.Ask(g.Join("a", func() {}).Start())
		},
	} {
		g := newClocked(flow.Config{MaxInFlight: 2})
		g.SetLimits(flow.Limits{Rate: 100})
		p := g.Join("a", func() {})
		g.Ask(p.Start())
		interfere(g, p)
		g.now += 10 * time.Millisecond
		_, ok := g.Extend(p, 0)
		require.Equal(t, name == "nothing", ok, name)
	}
}
