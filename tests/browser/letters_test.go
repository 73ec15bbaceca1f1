package browser

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/dlq"
)

const causesPage, entriesPage, historyPage = "?view=causes&queue=" + deadLetters, "?view=entries&queue=" + deadLetters, "?view=history&queue=" + deadLetters

func entryPage(id string) string { return "?view=entry&queue=" + deadLetters + "&id=" + id }

// lists waits until the page of entries has just these, in this order.
func (b tab) lists(ids ...string) {
	b.t.Helper()
	b.in("#entries").do("are", `tbody a[href^="?view=entry&"]`, ids)
}

func TestFromTheOverviewToAnEntryAndItsDownloads(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.park("ann: 10 EURO", "bob: expired", "cy: 30 EURO", "ann: 40 EUR")

	b.open("")
	b.in("#attention").sees("Growing", "unknown currency")
	b.audit("overview")
	b.in("header").follow("Dead letters")
	b.sees("Unresolved 4 Causes 2", "the card was declined")
	b.audit("causes")
	b.follow("24h")
	b.in("#figures [aria-current]").sees("24h")
	b.follow("unknown currency")
	b.lists("0-0", "0-2")
	b.audit("entries")

	var exported []string
	for line := range bytes.Lines(b.download("Export")) {
		var entry struct{ Value string }
		require.NoError(t, json.Unmarshal(line, &entry))
		exported = append(exported, entry.Value)
	}
	assert.Equal(t, []string{"ann: 10 EURO", "cy: 30 EURO"}, exported)

	b.follow("0-0")
	b.sees("unknown currency in order 1000", "ann: 10 EURO", "shop-of-ann", "orders/0@0", "Nobody has acted on this entry")
	b.audit("entry")
	assert.Equal(t, "ann: 10 EURO", string(b.download("Download")))
	assert.Contains(t, string(b.download("Export")), `"id":"0-0"`)
	b.in("#held").follow("0-3")
	b.sees("It waits behind 0-0", "ann: 40 EUR")
}

func TestEachFilterChoosesItsEntries(t *testing.T) {
	t.Parallel()
	s, b := openShop(t)
	s.park("ann: 10 EURO", "bob: expired", "ann: 30 EUR")
	s.writeLetter(letter{key: "dee", value: "a parcel", failure: "no such street", group: "shipping", handler: "ship", source: "parcels"})

	b.open(entriesPage)
	b.lists("0-0", "0-1", "0-2", "0-3")
	for _, filter := range []struct {
		label, text string
		ids         []string
	}{
		{"Key, payload or header contains", "EURO", []string{"0-0"}},
		{"Error contains", "declined", []string{"0-1"}},
		{"Group", "shipping", []string{"0-3"}},
		{"Handler", "charge", []string{"0-0", "0-1", "0-2"}},
		{"Source topic", "parcels", []string{"0-3"}},
		{"Held behind", "0-0", []string{"0-2"}},
		{"Key is", "ann", []string{"0-0", "0-2"}},
		{"Header", "shop=of-bob", []string{"0-1"}},
		{"Since", "1h", []string{"0-0", "0-1", "0-2"}},
		{"Until", "1h", []string{"0-3"}},
	} {
		b.click("More filters")
		b.fill(filter.label, filter.text)
		b.follow("Search")
		b.lists(filter.ids...)
		assert.Equal(t, filter.text, ask[string](b, "value", filter.label))
		b.follow("Clear")
	}
	b.choose("State", "Held")
	b.follow("Search")
	b.lists("0-2")
	b.fill("Error contains", "nothing like it")
	b.follow("Search")
	b.sees("No unresolved entry matches")
}

func TestEntriesComeInPages(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	var letters []letter
	var ids []string
	for i := range 103 {
		letters, ids = append(letters, letter{failure: "no such street"}), append(ids, fmt.Sprint("0-", i))
	}
	s.writeLetter(letters...)

	b := newTab(t, s.serve())
	b.open(entriesPage)
	b.lists(ids[:50]...)
	b.follow("Next")
	b.lists(ids[50:100]...)
	b.follow("Next")
	b.lists(ids[100:]...)
	b.audit("last-page")
	b.follow("Previous")
	b.lists(ids[50:100]...)
	b.follow("Next")
	b.follow("First")
	b.lists(ids[:50]...)
}

func TestSeveralQueuesAreListed(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.writeLetter(letter{failure: "no such street"})
	other, err := dlq.New(dlq.Config{Brokers: s.Addrs(), Topic: "refunds.dlq"}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, other.Close()) })

	b := newTab(t, serve(t, console.Config{Queues: []*dlq.Queue{s.queue, other}}))
	b.open("")
	b.in("header").follow("Dead letters")
	b.sees("orders.dlq 1 1", "refunds.dlq 0 0")
	b.audit("queues")
	b.follow("refunds.dlq")
	b.sees("No unresolved entries")
}
