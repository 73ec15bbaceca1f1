package tests

import (
	"errors"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/control"
)

// groupConsole is a console for a topic's group, and an operator who works beside it.
type groupConsole struct {
	visitor
	tp       *topic
	operator *steerer
}

func (tp *topic) groupConsole(changes ...func(*control.Config)) groupConsole {
	tp.t.Helper()
	return groupConsole{newConsole(tp.t, console.Config{Control: tp.steerer(changes...).Client}), tp, tp.steerer()}
}

func (c groupConsole) page() string { return "?view=group&name=" + url.QueryEscape(c.tp.group) }

func (c groupConsole) change(name string) string {
	return "?do=" + name + "&name=" + url.QueryEscape(c.tp.group)
}

func (c groupConsole) form(name string) string {
	return "?view=steer&name=" + url.QueryEscape(c.tp.group) + "&form=" + name
}

func (c groupConsole) propose(change string, fields ...string) webPage {
	c.t.Helper()
	return c.post(c.change(change), fields...)
}

// press sends the form of a page whose button's text begins with some words.
func (c groupConsole) press(p webPage, words string) webPage {
	c.t.Helper()
	for _, form := range regexp.MustCompile(`(?s)<form method="post" action="([^"]*)">(.*?)</form>`).FindAllStringSubmatch(p.html, -1) {
		if strings.HasPrefix(webPage{html: form[2]}.text(), words) {
			var fields []string
			for _, field := range regexp.MustCompile(`name="([^"]*)" value="([^"]*)"`).FindAllStringSubmatch(form[2], -1) {
				fields = append(fields, field[1], html.UnescapeString(field[2]))
			}
			return c.post(html.UnescapeString(form[1]), fields...)
		}
	}
	require.FailNow(c.t, "the page has no button "+words, p.text())
	return webPage{}
}

func requirePageSays(t testing.TB, p webPage, status int, texts ...string) {
	t.Helper()
	require.Equal(t, status, p.status, p.text())
	for _, text := range texts {
		require.Contains(t, p.text(), text)
	}
}

// requireNothingDone checks the page of an action that was refused when it was confirmed.
func requireNothingDone(t testing.TB, p webPage, texts ...string) {
	t.Helper()
	requirePageSays(t, p, http.StatusOK, append(texts, "Outcome not done", "Nothing was done")...)
	require.NotContains(t, p.text(), "stays done")
}

// halfConsumed gives a topic 5 records in each partition, and a stopped group that has finished 2 of them.
func halfConsumed(tp *topic) *topic {
	tp.t.Helper()
	tp.publishKeyed(5, func(n int) string { return fmt.Sprint("secret-key-", n) })
	for partition := range int32(tp.partitions) {
		tp.commit(partition, 2, "")
	}
	return tp
}

func TestConsoleLeadsFromTheOverviewToAStuckRecordAndParksIt(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeyed(5, stuckAt(func(n int) bool { return n == 3 }))
	var l ledger
	q, config := tp.queue(), tp.steered(byKey, func(c *control.Config) { c.Name = "pod-1" })
	config.DeadLetters = q.Queue
	tp.consume(config, l.declineStuck)
	c, record := tp.groupConsole(), tp.name+"/0@3"
	tp.awaitCommits(3)
	c.operator.awaitStuck(3)

	page := c.await(c.page(), errDeclined.Error())
	requirePageSays(t, page, http.StatusOK, "Stuck "+record+" is unfinished after", "failed attempt", "State running", "Lag 2 ", "pod-1", "offset 3")
	require.Contains(t, page.html, `aria-label="Lag: `)
	require.Contains(t, page.addresses("?view=steer"), c.form("skip")+"&topic="+tp.name+"&partition=0&offset=3")
	c.await(c.page(), "Rate 0/s")
	until(t, "the chart has grown", func() bool { return strings.Contains(c.get(c.page()).html, "Lag: from 2 to 2 in the last") })
	if tp.fake != nil { // A shared cluster's other groups may crowd this one out.
		require.Contains(t, c.await("?", "Stuck "+tp.group+": "+record).addresses("?view=group&"), c.page())
		c.await("?view=groups", "running stuck")
	}

	proposal := c.press(page, "Park")
	requirePageSays(t, proposal, http.StatusOK, "Park "+record, q.letters.name)
	require.Empty(t, c.operator.status().Requests)
	requirePageSays(t, c.confirm(proposal, "bad address"), http.StatusOK, "Parked "+record)
	tp.awaitCommits(5)
	l.requireHandled(tp, id{0, 3})
	require.Equal(t, []string{"0/3"}, entryUUIDs(q.awaitEntries(1)))
	request := c.operator.status().Requests[0]
	require.Equal(t, []string{"park", "on-call", "bad address"}, []string{request.Action, request.By, request.Reason})
	requirePageSays(t, c.await(c.page(), "Nothing needs attention"), http.StatusOK, "park "+record+" on-call", "bad address done")

	requirePageSays(t, c.press(page, "Skip"), http.StatusConflict, "offset 3 is already finished", "on-call has asked to park it")
}

func TestConsoleOffersAGroupsFormsOnlyToThoseWhoMayAct(t *testing.T) {
	t.Parallel()
	c := halfConsumed(newTopic(t, 1)).groupConsole()
	c.confirm(c.propose("pause"), "")
	page, viewer := c.get(c.page()), c.as("auditor")
	require.NotEmpty(t, page.addresses("?do="))
	for _, change := range []string{"pause", "resume", "limit", "skip", "rewind"} {
		require.Contains(t, page.addresses("?view=steer"), c.form(change))
		require.Equal(t, []string{c.change(change)}, c.get(c.form(change)).addresses("?do="))
		require.Equal(t, http.StatusForbidden, viewer.get(c.form(change)).status)
		require.Equal(t, http.StatusForbidden, viewer.post(c.change(change)).status)
	}
	page = viewer.get(c.page())
	requirePageSays(t, page, http.StatusOK, "the whole group was paused")
	require.Empty(t, slices.Concat(page.addresses("?do="), page.addresses("?view=steer")))
}

func TestConsoleShowsAHostileGroupNameErrorAndReasonAsText(t *testing.T) {
	t.Parallel()
	const hostile = "<script>x</script>\"'&name=+%41#\x1b\u202e\n"
	tp := newFakeTopic(t, 2)
	tp.group = "g" + hostile
	tp.publish(1)
	tp.consume(tp.steered(byKey, func(c *control.Config) { c.Name = "pod<script>" }), func(*message.Message) error { return errors.New("bad\xff" + hostile) })
	c := tp.groupConsole()
	c.operator.awaitStuck(0)
	proposal := c.propose("pause", "topic", tp.name, "partitions", "1")
	outcome := c.confirm(proposal, "why"+hostile+"so")
	list, page := c.await("?view=groups", "stuck"), c.await(c.page(), "why<script>")
	for _, p := range []webPage{proposal, outcome, list, page, c.await("?", "Stuck"), c.get(c.form("skip")), c.press(page, "Skip"), c.get(c.page() + "x")} {
		require.Contains(t, p.text(), "g<script>x</script>")
		require.NotContains(t, p.html, "<script>")
		require.NotRegexp(t, "[\x1b\u202e]", p.html)
	}

	requirePageSays(t, c.get(list.addresses("?view=group&")[0]), http.StatusOK, "why<script>")
	escaped := html.UnescapeString(regexp.MustCompile(`name="escaped" value="([^"]*)"`).FindStringSubmatch(page.html)[1])
	require.Equal(t, c.page()+"&sort=lag", c.get("?view=group&sort=lag&escaped="+url.QueryEscape(escaped)).address)
}

func TestConsoleFindsAnOpenBreakerAndOffersNoSkipForIt(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	config := tp.steered(setup{model: millrace.Unordered, membership: eager})
	config.Breaker = quickBreaker()
	tp.publish(30)
	tp.subscribe(config).handle(func(msg *message.Message) { msg.Nack() })
	c := tp.groupConsole()
	c.await("?", "Breaker open "+tp.group+": "+tp.name+"/0")
	require.Empty(t, c.await(c.page(), "Breaker open").addresses("?do=skip"))
}

func TestConsoleFindsAMembersFault(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	config := tp.steered(plain)
	w := tap(&config)
	tp.subscribe(config).awaitClaims(1)
	w.setBroken(kmsg.Fetch, true)
	c := tp.groupConsole()
	c.await("?", "Fault "+tp.group+": "+tp.name+"/0")
	c.await(c.page(), tp.name+"/0 fault")
}

func TestConsoleFiltersPagesAndBoundsManyGroupsAndCreatesNoTopic(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.publish(5)
	c := tp.groupConsole()
	requirePageSays(t, c.get("?view=groups"), http.StatusOK, "There are no consumer groups")
	for i := range 60 {
		tp.group = fmt.Sprintf("team-%02d", i)
		tp.commit(0, 2, "")
	}
	first := c.await("?view=groups", "1 to 50 of 60")
	require.Len(t, first.addresses("?view=group&"), 50)
	require.Len(t, c.get(first.addresses("?view=groups&page=2")[0]).addresses("?view=group&"), 10)
	require.Equal(t, []string{"?view=group&name=team-07"}, c.get("?view=groups&filter=+M-07").addresses("?view=group&"))
	requirePageSays(t, c.get("?view=groups&filter=other"), http.StatusOK, "No group's name contains that")
	requirePageSays(t, c.get("?"), http.StatusOK, "Stopped team-00: 3 records wait", "55 more groups have lag and no members", "All 60 groups")
	requirePageSays(t, c.get(c.page()), http.StatusOK, "State stopped", "3 records wait")
	topics, err := tp.admin.ListTopics()
	require.NoError(t, err)
	require.NotContains(t, topics, c.operator.records.name)

	for i := range 22 {
		c.operator.requireApplied(0)(c.operator.Pause(c.operator.ctx(), control.Scope{Group: fmt.Sprintf("team-%02d", i)}, control.PauseOptions{}))
	}
	// The first console keeps its list for four times as long as that took to read, which can be a minute on a busy machine.
	later := newConsole(t, console.Config{Control: c.operator.Client})
	requirePageSays(t, later.get("?"), http.StatusOK, "2 more groups were not examined", "Paused team-00: the whole group")
}

func TestConsoleNamesABrokerThatIsDownOnTheGroupsPages(t *testing.T) {
	t.Parallel()
	tp := halfConsumed(newFakeTopic(t, 1))
	config := producerConfig()
	config.Metadata.Timeout = time.Second
	w := tapSarama(config)
	w.setDown(true)
	c := tp.groupConsole(func(c *control.Config) { c.OverwriteSaramaConfig = config })
	requirePageSays(t, c.get(c.page()), http.StatusBadGateway, tp.brokers[0])
	requirePageSays(t, c.get("?view=groups"), http.StatusBadGateway, tp.brokers[0])
	requirePageSays(t, c.get("?"), http.StatusOK, "Unreadable Groups", tp.brokers[0])

	w.setDown(false)
	c.await(c.page(), "3 records wait")
	w.setDown(true)
	requirePageSays(t, c.await(c.page(), "may be out of date"), http.StatusOK, tp.brokers[0], "State stopped")
}

func TestConsoleWorksOutOnlyAFewChangesOfGroupsAtOnce(t *testing.T) {
	t.Parallel()
	config := producerConfig()
	w := tapSarama(config)
	c := halfConsumed(newFakeTopic(t, 1)).groupConsole(func(c *control.Config) { c.OverwriteSaramaConfig = config })
	release := sync.OnceFunc(w.hold(kmsg.DescribeGroups))
	defer release()
	statuses := make(chan int, 5)
	for range cap(statuses) {
		go func() { statuses <- c.propose("pause").status }()
	}
	require.Equal(t, http.StatusServiceUnavailable, await(t, "one is refused", statuses))
	release()
	for range cap(statuses) - 1 {
		require.Equal(t, http.StatusOK, await(t, "the others are proposed", statuses))
	}
}

func TestConsolePagesAThousandPartitionsAndReadsThemOnceForTwentyBrowsers(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1000)
	tp.publish(3, 700)
	tp.commit(700, 1, "")
	config := producerConfig()
	w := tapSarama(config)
	c := tp.groupConsole(func(c *control.Config) { c.OverwriteSaramaConfig = config })
	c.operator.requireApplied(0)(c.operator.Pause(c.operator.ctx(), c.operator.only(900), control.PauseOptions{}))

	began := time.Now()
	var browsers sync.WaitGroup
	for range 20 {
		browsers.Go(func() {
			for range 3 {
				requirePageSays(t, c.get(c.page()), http.StatusOK, "1 to 50 of 1,000", "Oldest unfinished "+tp.name+"/900 paused")
			}
		})
	}
	browsers.Wait()
	// A reading describes the group once, and is kept for 2 s. One browser that never stops causes as many.
	readings := w.count(kmsg.DescribeGroups)
	require.Positive(t, readings)
	require.LessOrEqual(t, readings, 1+int(time.Since(began)/(2*time.Second)))

	requirePageSays(t, c.get(c.page()+"&sort=lag&topic="+tp.name), http.StatusOK, "Oldest unfinished "+tp.name+"/700 ")
	requirePageSays(t, c.get(c.page()+"&page=20"), http.StatusOK, "951 to 1,000 of 1,000", tp.name+"/999 ")
	requirePageSays(t, c.get(c.page()+"&topic=other"), http.StatusOK, "The group has no such topic")
}

func BenchmarkConsoleGroupOfAThousandPartitions(b *testing.B) {
	tp := newTopic(b, 1000)
	tp.publish(1)
	tp.subscribe(tp.steered(plain))
	c := tp.groupConsole()
	c.operator.awaitReports(1)
	c.get(c.page())
	for b.Loop() {
		require.Equal(b, http.StatusOK, c.request(http.MethodGet, c.page(), "", nil).status)
	}
}
