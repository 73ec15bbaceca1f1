package browser

import (
	"net/http"
	"testing"

	"github.com/millrace/millrace/console"
)

func TestPagesThatRefuseSayWhy(t *testing.T) {
	t.Parallel()
	b := newTab(t, newShop(t).serve())
	b.expectStatus(http.StatusNotFound)
	b.open("?view=nothing")
	b.sees("There is no such page")
	b.audit("not-found")
	b.follow("Go to the overview")
	b.sees("Needs attention")

	b.expectStatus(http.StatusForbidden)
	b.site.user.Store(&console.User{})
	b.open("")
	b.sees("You may not see this console")
	b.counts("nav a", 0)
	b.audit("forbidden")
}
