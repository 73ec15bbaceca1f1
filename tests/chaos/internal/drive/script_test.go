package drive

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// A request may be refused, and one refusal must not make a short run vacuous.
func TestABriefWaveHasEveryDirectiveAndEveryRequestTwice(t *testing.T) {
	for seed := range uint64(2) {
		wave := Wave{Scenarios: workload.SteeredScenarios(seed)[0], Kinds: history.SteeredKinds, Seed: seed, Brief: true}
		dealt := map[history.Command]int{}
		for n := range wave.Scenarios {
			for _, c := range wave.script(n) {
				dealt[c.command]++
			}
		}
		for _, command := range directives {
			assert.Positive(t, dealt[command], command)
		}
		for _, command := range requests {
			assert.GreaterOrEqual(t, dealt[command], 2, command)
		}
	}
}
