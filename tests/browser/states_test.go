package browser

import (
	"errors"
	"net/http"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/dlq"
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
	b.open(entryPage("0-7"))
	b.sees("The queue has no entry 0-7")

	b.expectStatus(http.StatusForbidden)
	b.site.user.Store(&console.User{})
	b.open("")
	b.sees("You may not see this console")
	b.counts("nav a", 0)
	b.audit("forbidden")
}

func TestEmptyPagesSayWhatWillComeThere(t *testing.T) {
	t.Parallel()
	b := newTab(t, newShop(t).serve())
	b.open("")
	b.sees("Nothing needs attention")
	b.audit("empty-overview")
	b.in("header").follow("Dead letters")
	b.sees("No unresolved entries")
	b.audit("empty-causes")
	b.follow("History")
	b.sees("Nobody has acted on this queue")
	b.follow("Groups")
	b.sees("There are no consumer groups")
	b.follow("Activity")
	b.sees("Nothing has been done here yet")
}

func TestLoadingPageGoesOnByItself(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.writeLetter(letter{failure: "no such street"})
	answer := make(chan struct{})
	release := sync.OnceFunc(func() { close(answer) })
	defer release()
	s.Fake().ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		s.Fake().SleepControl(func() { <-answer })
		return nil, nil, false
	})

	b := newTab(t, s.serve())
	b.open(causesPage)
	b.sees("Reading orders.dlq")
	b.audit("loading")
	release()
	b.sees("no such street")
}

func TestBrokerThatIsDownIsNamed(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.writeLetter(letter{failure: "no such street"})
	b := newTab(t, s.serve())
	b.open(causesPage)
	b.sees("no such street")

	address := s.Addrs()[0]
	s.Fake().Control(func(kmsg.Request) (kmsg.Response, error, bool) { // It keeps its ports, which another test's broker could otherwise get.
		s.Fake().KeepControl()
		return nil, errors.New("hang up"), true
	})
	b.sees("Kafka cannot be read, so this page may be out of date", address, "no such street")
	b.audit("outdated")
	b.follow("Overview")
	b.in("#attention").sees("Unreadable", address)
	b.expectStatus(http.StatusBadGateway)
	b.open(historyPage)
	b.sees("Kafka could not be read", address)
	b.audit("broker-down")
}

func TestReadOnlyConsoleOffersNoChange(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.run(group, "billing-1", s.charge)
	s.park("ann: 10 EURO")
	s.order("bob: endless")
	b := newTab(t, serve(t, console.Config{Queues: []*dlq.Queue{s.queue}, Control: s.control}))
	for page, text := range map[string]string{entriesPage: "ann: 10 EURO", entryPage("0-0"): "ann: 10 EURO", historyPage: "Nobody has acted", groupPage: "Stuck"} {
		b.open(page)
		b.sees("read-only", text)
		b.counts("form[method=post], input[type=checkbox], a[href*=steer], a[href*=edit]", 0)
	}

	b.site.user.Store(&console.User{Name: "viewer", See: true})
	b.open(entryPage("0-0"))
	b.sees("You may not see keys, headers or payloads", "unknown currency")
	b.seesNo("ann:")
	b.audit("read-only")
}
