package browser

import (
	"net/http"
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

func TestRefreshKeepsWhatIsTypedAndTicked(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.park("ann: 10 EURO")
	b.open(entriesPage)
	b.lists("0-0")
	assert.True(t, ask[bool](b, "scripted"))
	b.do("mark")
	b.fill("Error contains", "half a wo")

	s.park("bob: 20 EURO")
	b.lists("0-0", "0-1")
	b.typeOn("rd")
	assert.Equal(t, "half a word", ask[string](b, "value", "Error contains"))

	b.click("Entry 0-1")
	s.park("cy: 30 EURO")
	b.do("served", "Entry 0-2")
	b.do("fetched", ask[int](b, "fetches")+3) // The first may be that of "served", and the second has been applied once there is a third.
	assert.Equal(t, []string{"Entry 0-1"}, ask[[]string](b, "ticked"))

	b.expectStatus(http.StatusBadGateway)
	b.site.down.Store(true)
	b.sees("no longer kept fresh")
	b.site.down.Store(false)
	b.seesNo("no longer kept fresh")
	assert.Equal(t, "half a word", ask[string](b, "value", "Error contains"))
	assert.True(t, ask[bool](b, "marked"), "the page has been loaded again")

	b.follow("Ignore…")
	b.sees("Ignore entry 0-1 of")
}

func TestRefreshKeepsWhatIsTypedWhenAnEmptyPageFills(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	b.open(entriesPage)
	b.sees("No unresolved entries")
	b.fill("Error contains", "half a wo")
	s.park("ann: 10 EURO")
	b.lists("0-0")
	b.typeOn("rd")
	assert.Equal(t, "half a word", ask[string](b, "value", "Error contains"))
}
