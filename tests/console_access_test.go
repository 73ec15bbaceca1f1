package tests

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/dlq"
)

// changingRoutes are all of the console's, each with a form that it would accept.
var changingRoutes = map[string][]string{
	"replay": nil, "republish": nil, "ignore": nil, "edit": {"value", "mended"}, "prune": nil,
	"pause": nil, "resume": nil, "limit": {"rate", "5"}, "skip": nil, "rewind": {"to", "oldest"},
	"confirm": nil, "stop": nil,
}

func TestEachChangingRouteRefusesOtherSitesReadOnlyConsolesAndUsersWithoutTheRight(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	q := tp.queue()
	q.fill(3, 1)
	q.ignore(named("0-0"))
	config := console.Config{Queues: []*dlq.Queue{q.Queue}, Control: tp.steerer().Client}
	v, readOnly := newConsole(t, config), newConsole(t, config, func(c *console.Config) { c.AllowChanges = false })
	nameless := newConsole(t, config, func(c *console.Config) {
		c.Identify = func(*http.Request) console.User { return console.User{See: true, SeePayloads: true, Act: true} }
	})
	proposal := v.propose(q, "ignore", "")
	changes := watchChanges(tp.fake)

	for route, form := range changingRoutes {
		address := q.form(route, "&id=0-1&name="+tp.group)
		if route == "confirm" || route == "stop" {
			address = strings.Replace(proposal.addresses("?do=confirm")[0], "confirm", route, 1)
		}
		for _, c := range []struct {
			why string
			by  visitor
		}{
			{"from another site", v.with("Sec-Fetch-Site", "cross-site")},
			{"from another site", v.with("Sec-Fetch-Site", "same-site")},
			{"from another site", v.with("Origin", "https://elsewhere.example")},
			{"This console is read-only", readOnly},
			{"You may look, but not act", v.as("auditor")},
			{"You may look, but not act", nameless},
			{"You may not see this console", v.as("a stranger")},
		} {
			p := c.by.post(address, form...)
			require.Equal(t, http.StatusForbidden, p.status, route)
			require.Contains(t, p.text(), c.why, route)
			require.Contains(t, p.header.Get("Content-Security-Policy"), "default-src 'none'")
		}
		require.Equal(t, http.StatusMethodNotAllowed, v.get(address).status, route)
		require.NotContains(t, v.post(address, "too", strings.Repeat("large", 1<<20)).text(), "no such action", route)
	}
	require.Empty(t, changes())
	require.Contains(t, v.confirm(proposal, "").text(), "Resolved 2", "the proposal was still to be confirmed")
}

func TestTableOfChangingRoutesIsWhole(t *testing.T) {
	t.Parallel()
	templates, err := filepath.Glob("../console/internal/*/*.*")
	require.NoError(t, err)
	var found []string
	for _, path := range templates {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, match := range regexp.MustCompile(`(?:\{\{change |ChangeURL\(|\.Change\()"(\w+)"`).FindAllSubmatch(text, -1) {
			found = append(found, string(match[1]))
		}
	}
	require.Subset(t, slices.Collect(maps.Keys(changingRoutes)), found)
	require.Contains(t, found, "confirm")
}

// crawl loads every address that can be reached from the overview by links, and returns the answers.
func (v visitor) crawl() (pages []webPage) {
	v.t.Helper()
	for todo, seen := []string{"?"}, map[string]bool{"?": true}; len(todo) > 0; todo = todo[1:] {
		p := v.get(todo[0])
		pages = append(pages, p)
		if !strings.HasPrefix(p.header.Get("Content-Type"), "text/html") {
			continue
		}
		for _, address := range p.addresses("?") {
			if !seen[address] && !strings.HasPrefix(address, "?do=") {
				todo, seen[address] = append(todo, address), true
			}
		}
	}
	return pages
}

func TestLookingAtTheConsoleChangesNothingAndCreatesNoTopic(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.publish(2)
	tp.commit(0, 1, "")
	q, missing := tp.queue(), tp.missingTopic().queue()
	q.fill(2, 1)
	v := newConsole(t, console.Config{Queues: []*dlq.Queue{q.Queue, missing.Queue}, Control: tp.steerer().Client})
	changes := watchChanges(tp.fake)

	pages := v.crawl()
	require.Greater(t, len(pages), 20)
	for _, p := range pages {
		require.Equal(t, http.StatusOK, p.status, p.address)
		require.Contains(t, p.header.Get("Content-Security-Policy"), "default-src 'none'", p.address)
		require.Equal(t, "nosniff", p.header.Get("X-Content-Type-Options"))
	}
	// The watch is made for queues, which have no business with groups. These four requests only read them.
	require.Subset(t, []string{"ListGroups", "FindCoordinator", "DescribeGroups", "OffsetFetch"}, changes())
	require.Contains(t, v.get(missing.view("causes", "")).text(), "No unresolved entries")
}

func TestUserWhoMayNotSeePayloadsLearnsNothingOfThem(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	q.letters.create(1)
	for i := range 2 {
		record := q.letter(0, i, []byte("secret value"), "secret name", "secret header", "millrace-dlq-holds-key", "true")
		record.Key = sarama.StringEncoder("secret key")
		q.letters.send(record)
	}
	v := q.console()
	require.Contains(t, v.get(q.view("entry", "&id=0-0")).text(), "secret value")
	edit := v.post(q.form("edit", "&id=0-0"), "value", "secret edit")
	require.Contains(t, edit.text(), "secret edit")

	searched := v.propose(q, "ignore", "&key=secret+key&contains=secret&header=secret+name")
	require.Contains(t, searched.addresses("?view=entries")[0], "key=secret+key", "Cancel leads back to the search")

	support := v.as("support")
	for _, p := range append(support.crawl(), support.get(edit.address), support.get(searched.address), support.propose(q, "ignore", "")) {
		require.Equal(t, http.StatusOK, p.status, p.address)
		require.NotContains(t, p.html, "secret", p.address)
	}
	for _, address := range []string{"payload&id=0-0", "export", "edit&id=0-0", "entries&contains=s", "entries&key=s", "entries&header=s"} {
		require.Equal(t, http.StatusForbidden, support.get(q.view(address, "")).status, address)
	}
	require.Equal(t, http.StatusForbidden, support.post(q.form("ignore", "&contains=s")).status)
	require.Equal(t, http.StatusForbidden, support.post(q.form("edit", "&id=0-0"), "value", "x").status)
	for _, p := range v.as("auditor").crawl() {
		require.Empty(t, p.addresses("?do="), p.address)
	}
}

func TestOtherPeoplesBytesStayTextInEveryPage(t *testing.T) {
	t.Parallel()
	const markup = `"'></textarea></title><script>alert(1)</script><img src=x onerror=alert(1)>`
	const hostile = markup + "\x00\x1b[2J\r\u202e\xff\xc3"
	q := newTopic(t, 1).queue()
	q.letters.create(1)
	fields := []string{"key", "value", "header name", "header", "millrace-dlq-error", "millrace-dlq-group", "millrace-dlq-handler", "millrace-dlq-topic"}
	for i, field := range fields {
		for j, text := range []string{hostile, markup, hostile + strings.Repeat("<", 900_000)} {
			record := q.letter(0, 3*i+j, nil)
			switch field {
			case "key":
				record.Key = sarama.StringEncoder(text)
			case "value":
				record.Value = sarama.StringEncoder(text)
			case "header name":
				record.Headers = append(record.Headers, headers(text, "")...)
			default:
				record.Headers = append(record.Headers, headers(field, text)...)
			}
			q.letters.send(record)
		}
	}
	require.NoError(t, second(q.IgnoreWith(q.ctx(), named("0-1"), dlq.IgnoreOptions{By: hostile, Reason: hostile})))
	v := q.console()

	pages := append(v.crawl(), v.propose(q, "ignore", ""), v.propose(q, "republish", ""), v.get(q.view("entries", "&error="+url.QueryEscape(hostile))),
		v.get(q.view("entries", "&since="+url.QueryEscape(hostile))), v.confirm(v.propose(q, "ignore", "&id=0-0"), hostile), v.get("?view=activity"))
	for _, p := range pages {
		require.Less(t, p.status, 500, p.address)
		if strings.Contains(p.address, "asset=") {
			continue
		}
		if p.header.Get("Content-Type") == "application/octet-stream" {
			require.Contains(t, p.header.Get("Content-Disposition"), "attachment")
			continue
		}
		require.True(t, strings.HasSuffix(p.html, "</html>\n") && utf8.ValidString(p.html), p.address)
		require.False(t, strings.Contains(p.html, "<script>") || strings.Contains(p.html, "<img src=x"), p.address)
		require.False(t, strings.ContainsFunc(p.html, func(r rune) bool { return !unicode.IsGraphic(r) && r != '\n' && r != '\t' }), p.address)
		require.Less(t, len(p.html), 5<<20, p.address)
	}
	require.Contains(t, v.get(q.view("entry", "&id=0-12")).text(), markup+`\x00\x1b[2J\r\u202e\xff\xc3`)
}

func TestConsoleNamesBrokersThatAreDown(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.queue().fill(1, 1)
	config := sarama.NewConfig()
	config.Metadata.Timeout = 5 * time.Second
	w := tapSarama(config)
	q := tp.queue(func(c *dlq.Config) { c.OverwriteSaramaConfig = config })
	v := newConsole(t, console.Config{Queues: []*dlq.Queue{q.Queue}})
	require.Contains(t, v.get(q.view("causes", "")).text(), "Unresolved 1")

	w.setDown(true)
	history := v.get(q.view("history", ""))
	require.Equal(t, http.StatusBadGateway, history.status)
	require.Contains(t, history.text(), tp.brokers[0])
	causes := v.await(q.view("causes", ""), "Kafka cannot be read, so this page may be out of date").text()
	require.Contains(t, causes, tp.brokers[0])
	require.Contains(t, causes, "Unresolved 1")
	require.Contains(t, v.get("").text(), "Unreadable "+q.letters.name)
}

// Each reading of a queue has a connection of its own, and none begins within five seconds of the last.
func TestTwentyBrowsersShareEachReadingOfAQueue(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.queue().fill(60, 1)
	fetchesFor := func(browsers int) (fetches, rounds int) {
		config := sarama.NewConfig()
		w := tapSarama(config)
		q := tp.queue(func(c *dlq.Config) { c.OverwriteSaramaConfig = config })
		v, began := newConsole(t, console.Config{Queues: []*dlq.Queue{q.Queue}}), time.Now()
		var open sync.WaitGroup
		for range browsers {
			open.Go(func() {
				for _, address := range []string{"", q.view("causes", ""), q.view("entries", "&page=2"), q.view("entries", "&contains=x"), q.view("entry", "&id=0-7")} {
					v.get(address)
				}
			})
		}
		open.Wait()
		require.NoError(t, v.console.Close())
		return w.count(kmsg.Fetch), 1 + int(time.Since(began)/(5*time.Second))
	}
	one, _ := fetchesFor(1)
	twenty, rounds := fetchesFor(20)
	require.Positive(t, one)
	require.LessOrEqual(t, twenty, one*rounds)
}

func TestConsoleWorksUnderAnyPathAndSaysWhatItsConfigLacks(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	v := q.console()
	for _, path := range []string{"/", "/ops", "/a/b/index.html"} {
		for query, status := range map[string]int{"": 200, "?asset=style.css": 200, "?asset=refresh.js": 200, "?view=queues": 303} {
			request, response := httptest.NewRequestWithContext(t.Context(), http.MethodGet, path+query, nil), httptest.NewRecorder()
			request.Header = v.header
			v.console.ServeHTTP(response, request)
			require.Equal(t, status, response.Code, path+query)
			require.Equal(t, map[int]string{303: q.view("causes", "")}[status], response.Header().Get("Location"))
		}
	}

	anybody := func(*http.Request) console.User { return console.User{} }
	for want, config := range map[string]console.Config{
		"invalid Identify": {Queues: []*dlq.Queue{q.Queue}}, "neither Queues nor Control": {Identify: anybody},
		"one is nil": {Identify: anybody, Queues: []*dlq.Queue{nil}}, "two have the topic": {Identify: anybody, Queues: []*dlq.Queue{q.Queue, q.Queue}},
	} {
		require.ErrorContains(t, second(console.New(config)), want)
	}
}
