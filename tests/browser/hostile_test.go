package browser

import (
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/dlq"
)

const (
	// markup leaves an attribute, a text box and a title, and then tries to run and to load something.
	markup = `"'></textarea></title><img id=injected src=x onerror=alert(1)><script>alert(2)</script>`
	// hostile adds control characters, one that reverses text, and invalid UTF-8.
	hostile = markup + "\x00\x1b[31m\u202e\xff"
	// shown is how a page must show that.
	shown = markup + `\x00\x1b[31m\u202e\xff`
)

// megabyte fills a text up with one word, which has no place to wrap.
func megabyte(text string) string { return text + strings.Repeat("W", 1<<20-len(text)) }

// intact fails the test if other people's bytes have become elements, show unescaped, or make the page too wide or too large.
func (b tab) intact() {
	b.t.Helper()
	for _, l := range []look{looks[2], looks[0]} {
		b.adopt(l)
		assert.Empty(b.t, ask[[]string](b, "damage"), "%s, %s", b.query()[:min(len(b.query()), 60)], l.name)
	}
}

func TestHostileBytesInADeadLetterStayText(t *testing.T) {
	t.Parallel()
	for name, fill := range map[string]func(string) string{"short": strings.Clone, "megabyte": megabyte} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			field := func(name string) string { return fill(name + hostile) }
			s.writeLetter(
				letter{field("key"), field("value"), field("name"), field("header"), field("error"), field("group"), field("handler"), field("source")},
				letter{value: fill(markup), failure: "plain"},
			)
			b := newTab(t, s.serve())
			b.site.user.Store(&console.User{Name: "user" + hostile, See: true, SeePayloads: true, Act: true})

			for _, page := range []string{"", causesPage, entriesPage} {
				b.open(page)
				b.sees(deadLetters, `user"'></textarea>`)
				b.seesNo("Reading")
				b.intact()
			}
			b.follow("0-0")
			b.sees("key"+shown, "name"+shown, "header"+shown, "error"+markup, "group"+markup, "handler"+markup, "source"+markup, `|value"'></textar|`)
			b.intact()
			assert.True(t, field("value") == string(b.download("Download")), "the download differs from the value")

			b.follow("Ignore…")
			b.intact()
			b.confirm("Ignore 1 entry", "reason"+markup+"\x1b\u202e") // A browser sends only valid UTF-8.
			b.sees("user"+shown, "reason"+markup+`\x1b\u202e`)
			b.intact()
			for _, page := range []string{"?view=activity", historyPage} {
				b.open(page)
				b.sees("reason" + markup)
				b.intact()
			}

			b.open(entryPage("0-1"))
			b.sees(markup)
			b.intact()
			b.follow("Edit…")
			assert.True(t, fill(markup) == ask[string](b, "value", "Value"), "the text box differs from the value")
			b.intact()

			b.open(entriesPage + "&error=" + url.QueryEscape(hostile) + "&group=" + url.QueryEscape(hostile))
			b.sees("No unresolved entry matches")
			b.intact()
		})
	}
}

func TestHostileBytesInAGroupStayText(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	name := "group" + hostile
	s.run(name, "member"+hostile, func(*message.Message) error { return dlq.Transient(errors.New(megabyte("error" + hostile))) })
	stuck := message.NewMessage("1", nil)
	millrace.SetKey(stuck, []byte(megabyte("key" + hostile)[:900<<10])) // The producer takes a megabyte in all.
	s.Publish(source, stuck)
	b := newTab(t, s.serve())
	b.site.user.Store(&console.User{Name: "user" + hostile, See: true, SeePayloads: true, Act: true})

	b.open("")
	b.sees("error" + markup)
	b.intact()
	b.in("header").follow("Groups")
	b.sees("group" + markup[:20])
	b.intact()
	b.follow("group" + markup[:20])
	b.sees("group"+shown, "member"+markup[:40], "error"+markup)
	b.intact()
	page := b.query()

	b.in("#attention").follow("Skip")
	b.sees("key" + shown)
	b.intact()
	b.follow("Cancel")
	b.in(".steer").follow("Pause")
	b.sees("Start no more messages")
	b.intact()
	b.follow("Review")
	b.confirm("Pause", "reason"+markup+"\x1b\u202e")
	b.intact()
	status, err := s.control.Status(t.Context(), name)
	require.NoError(t, err)
	assert.Len(t, status.Pauses, 1)
	b.open(page)
	b.in("#orders").sees("user"+markup, "reason"+markup+`\x1b\u202e`)
	b.intact()
}
