package browser

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRefreshKeepsWhatIsTyped(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	b.open(entriesPage)
	b.sees("No unresolved entries")
	assert.True(t, ask[bool](b, "scripted"))
	b.fill("Error contains", "half")

	s.park("ann: 10 EURO") // The first entry gives the page other parts, and the second only another row.
	b.lists("0-0")
	b.typeOn(" a wo")
	s.park("bob: 20 EURO")
	b.lists("0-0", "0-1")
	b.typeOn("rd")
	assert.Equal(t, "half a word", ask[string](b, "value", "Error contains"))
}

func TestRefreshKeepsWhatIsTicked(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.park("ann: 10 EURO", "bob: 20 EURO")
	b.open(entriesPage)
	b.click("Entry 0-1")

	s.park("cy: 30 EURO")
	b.do("served", "Entry 0-2")
	b.do("refreshedSinceServed", 2) // The first has been applied once there is a second.
	assert.Equal(t, []string{"Entry 0-1"}, ask[[]string](b, "ticked"))
	b.follow("Ignore…")
	b.sees("Ignore entry 0-1 of")
}

func TestPageSaysWhenItCannotBeRefreshed(t *testing.T) {
	t.Parallel()
	b := newTab(t, newShop(t).serve())
	b.open("?view=activity")
	b.expectStatus(http.StatusBadGateway)
	b.site.down.Store(true)
	b.sees("no longer kept fresh", "Nothing has been done here yet")
	b.audit("offline")
	b.site.down.Store(false)
	b.seesNo("no longer kept fresh")
}
