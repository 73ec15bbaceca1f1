package browser

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestConsoleWorksWithoutScripts(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.park("ann: 10 EURO", "bob: 20 EURO", "cy: expired")
	s.mend()

	b.switchScriptsOff()
	b.open("")
	b.in("header").follow("Dead letters")
	b.follow("Entries")
	b.fill("Error contains", "currency")
	b.follow("Search")
	b.lists("0-0", "0-1")
	assert.False(t, ask[bool](b, "scripted"))
	b.click("Options")
	b.fill("Entries a second", "0.5") // The replay outlasts its form's request, so the page has to reload itself.
	b.follow("Replay…")
	b.confirm("Replay 2 entries", "without scripts")
	s.hasCharged("ann: 10 EURO", "bob: 20 EURO")

	b.follow("Groups")
	b.follow(group)
	b.in(".steer").follow("Pause")
	b.follow("Review")
	b.confirm("Pause", "without scripts")
	assert.Len(t, s.status().Pauses, 1)
}
