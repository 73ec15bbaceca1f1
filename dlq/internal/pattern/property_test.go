package pattern

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// The seeds are few enough to have all been tried, because a short hex id may by chance be the term ed25519.
func TestAFaultHasOnePatternWhateverItsValues(t *testing.T) {
	const seeds = 10_000
	rapid.Check(t, func(t *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64Range(0, seeds-1).Draw(t, "seed"), 0))
		for _, shape := range sureShapes {
			for _, template := range templates {
				a, b := fmt.Sprintf(template, shape.draw(r)), fmt.Sprintf(template, shape.draw(r))
				require.Equal(t, of(a), of(b), "%s\n%s", a, b)
			}
		}
	})
}

// The seed is fixed, because the test counts events that are rare by design.
func TestAnIDSeldomPassesForAWord(t *testing.T) {
	const draws, mostStrays = 10_000, 10
	for _, shape := range likelyShapes {
		r := rand.New(rand.NewPCG(1, 2))
		var strays []string
		usual := make([]string, len(templates))
		for i, template := range templates {
			usual[i] = of(fmt.Sprintf(template, shape.draw(r)))
		}
		for i := range draws {
			if text := fmt.Sprintf(templates[i%len(templates)], shape.draw(r)); of(text) != usual[i%len(templates)] {
				strays = append(strays, text)
			}
		}
		assert.LessOrEqual(t, len(strays), mostStrays, "%s: %q", shape.name, strays[:min(len(strays), mostStrays)])
	}
}
