package tests

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/dlq"
)

// console serves the queue as another process would.
func (q *queue) console() visitor {
	return newConsole(q.source.t, console.Config{Queues: []*dlq.Queue{q.source.queue().Queue}})
}

// view returns the address of one of the queue's pages. more is the rest of the query.
func (q *queue) view(name, more string) string {
	return "?view=" + name + "&queue=" + q.letters.name + more
}

// form is view for a change.
func (q *queue) form(name, more string) string {
	return "?do=" + name + "&queue=" + q.letters.name + more
}

// propose sends a form of a queue's, once the console has read that queue.
func (v visitor) propose(q *queue, change, more string, fields ...string) webPage {
	v.t.Helper()
	v.get(q.view("entries", more))
	return v.post(q.form(change, more), fields...)
}

func TestConsoleLeadsFromAGrowingCauseToItsReplay(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q, r := tp.queue(), rand.New(rand.NewPCG(1, 1))
	q.fillWithErrors(180, 40, func(i int) string { return realisticError(i%3/2, r) })
	v, timeouts := q.console(), q.causes(dlq.Query{})[0].ID

	overview := v.get("")
	require.Contains(t, overview.text(), "Growing "+q.letters.name+" has 120 entries of this cause from the last 15 min")
	list := overview.addresses("?view=entries")[0]
	require.Equal(t, q.view("entries", "&cause="+timeouts), list)
	causes := v.get("?view=queues")
	require.Contains(t, causes.text(), "Unresolved 180 Causes 2")
	require.Contains(t, causes.html, `aria-label="180 entries parked in the last hour"`)

	var listed []string
	for p := v.get(list); ; {
		listed = append(listed, p.addresses("?view=entry&")...)
		if !strings.Contains(p.html, `rel="next"`) {
			require.Contains(t, p.text(), "101 to 120 of 120")
			break
		}
		links := p.addresses(list + "&page=")
		p = v.get(links[len(links)-1])
	}
	require.Len(t, listed, 120)
	require.Equal(t, q.view("entry", "&id=0-178"), listed[119])

	h := declining("0/3")
	q.serve(tp.config(plain), h.handle)
	proposal := v.propose(q, "replay", "&cause="+timeouts, "rate", "1000")
	require.Contains(t, proposal.text(), "Replay 120 entries of "+q.letters.name)
	q.letters.send(q.letter(0, 999, nil, "millrace-dlq-error", realisticError(0, r)))
	require.Empty(t, h.successes())

	outcome := v.confirm(proposal, "the bank is back")
	require.Contains(t, outcome.text(), "Resolved 119 Failed again 1")
	require.Contains(t, outcome.text(), "0-3 card declined")
	require.Len(t, h.successes(), 119)
	require.Zero(t, h.callsOf("0/999"), "it was parked after the proposal")
	require.Contains(t, v.get(q.view("causes", "")).text(), "Unresolved 62 Causes 3")
	require.Regexp(t, `on-call replay the bank is back 0-0 0-1 0-3 0-4 and 116 more 119 resolved 1 failed`, v.get(q.view("history", "")).text())
	require.Regexp(t, `Error card declined .* on-call replay the bank is back 0-3 failed card declined`, v.get(q.view("entry", "&id=0-3")).text())
	require.Contains(t, v.get(q.view("entry", "&id=0-0")).text(), "This entry is resolved")
	require.Contains(t, v.get("?view=activity").text(), "Replay 120 entries")
}

func TestConsoleDoesNotVouchThatAnEntryWithoutATimeIsResolved(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.letters.create(1)
	q.letters.send(&sarama.ProducerMessage{Topic: q.letters.name, Headers: headers("__connect.errors.topic", "orders", "__connect.errors.exception.message", "bad JSON")})
	q.ignore(everything)
	require.Contains(t, q.console().get(q.view("entry", "&id=0-0")).text(), "or was parked after the last reading")
}

func TestConsoleFiltersSearchesAndExports(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.letters.create(1)
	records := []*sarama.ProducerMessage{
		q.letter(0, 0, []byte(`{"customer":"Müller"}`)), q.letter(0, 1, []byte("\xff"), "millrace-dlq-group", "shipping"), q.letter(0, 2, nil, "millrace-dlq-handler", "refund"),
		q.letter(0, 3, nil, "millrace-dlq-topic", "other", "tenant", "acme"), q.letter(0, 4, nil, "millrace-dlq-error", "timeout", "millrace-dlq-failed-at", "2020-03-01T12:00:00Z"),
	}
	records[2].Key = sarama.StringEncoder("k")
	q.letters.send(records...)
	q.process(named("0-0"), dlq.ProcessOptions{})
	v := q.console()

	for filter, want := range map[string]string{
		"contains=M%C3%BCller": "0-0", "state=Queued": "0-0", "group=shipping": "0-1", "handler=refund": "0-2", "key=k": "0-2", "source=+other+": "0-3",
		"header=tenant%3Dacme": "0-3", "error=timeout": "0-4", "until=2020-03-01+13:00": "0-4", "since=1h&state=pending&source=other": "0-3",
	} {
		require.Equal(t, []string{q.view("entry", "&id="+want)}, v.get(q.view("entries", "&"+filter)).addresses("?view=entry&"), filter)
		export := v.get(q.view("export", "&"+filter))
		var line struct{ ID string }
		require.NoError(t, json.Unmarshal([]byte(export.html), &line), filter)
		require.Equal(t, want, line.ID, filter)
		require.Contains(t, export.header.Get("Content-Disposition"), "attachment")
	}
	require.Contains(t, v.get(q.view("entries", "&contains=nothing")).text(), "No unresolved entry matches")
	require.Equal(t, "\xff", v.get(q.view("payload", "&id=0-1")).html)
	require.Contains(t, v.get(q.view("entry", "&id=0-0")).text(), `{ "customer": "Müller" }`)
	for address, status := range map[string]int{
		q.view("entries", "&since=soon"): 400, q.view("entries", "&state=odd"): 400, q.view("entries", "&page=99"): 200, q.view("entries", "&page=x"): 200,
		q.view("entry", "&id=0-9"): 404, q.view("entry", "&id=7-0"): 404, q.view("entry", "&id=x"): 404, q.view("export", "&error=nothing"): 404,
		"?view=causes&queue=other": 404, "?view=other": 404, "?asset=../site.go": 404, "?asset=": 404, q.view("entries", "&error="+strings.Repeat("x", 9000)): 414,
	} {
		require.Equal(t, status, v.get(address).status, address)
	}
}

func TestStalePageOrRepeatedSubmitDoesNoHarm(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q, h := tp.queue(), declining("0/1", "0/2")
	q.fill(4, 1)
	q.serve(tp.config(plain), h.handle)
	v := q.console()
	first, otherTab := v.propose(q, "replay", "", "id", "0-0", "id", "0-1", "id", "0-2"), v.propose(q, "ignore", "", "id", "0-2")

	q.ignore(named("0-0"))
	require.Equal(t, 1, q.prune())
	q.process(named("0-1"), waiting)
	require.Equal(t, http.StatusForbidden, v.as("support").begin(first, "").status)
	outcome := v.confirm(first, "").text()
	require.Contains(t, outcome, "Resolved 0 Failed again 1 Left alone 2")
	require.Contains(t, outcome, "Somebody else had resolved, queued or replayed 2 entries")
	require.Contains(t, v.confirm(first, "").text(), "That form had been sent before")
	require.Equal(t, []int{0, 1, 1, 0}, []int{h.callsOf("0/0"), h.callsOf("0/1"), h.callsOf("0/2"), h.callsOf("0/3")})

	require.Contains(t, v.confirm(otherTab, "").text(), "Resolved 0 Left alone 1")
	gone := v.propose(q, "ignore", "", "id", "0-0")
	require.Equal(t, http.StatusConflict, gone.status)
	require.Contains(t, gone.text(), "1 entry, resolved since the page was shown")
	afterRestart := q.console().post(first.addresses("?do=confirm")[0])
	require.Equal(t, http.StatusConflict, afterRestart.status)
	require.Equal(t, []dlq.ID{"0-1", "0-2", "0-3"}, ids(q.preview(dlq.Query{})))
}

func TestLongWorkGoesOnInTheServerUntilItIsStopped(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.fill(50, 1)
	v := q.console()
	running := v.begin(v.propose(q, "replay", "", "failures", "3"), "")
	until(t, "the page shows the requests", func() bool {
		running = v.request(http.MethodGet, running.address, "", nil)
		return strings.Contains(running.text(), "Queued 3 Not begun 47")
	})
	require.True(t, running.waiting())

	stop := running.addresses("?do=stop")[0]
	require.Contains(t, v.get(v.as("support").post(stop).address).text(), "Stopped by support")
	require.Contains(t, v.post(stop).text(), "so it did nothing")
	require.Equal(t, 3, q.causes(dlq.Query{})[0].Queued)

	v.begin(v.propose(q, "replay", "", "limit", "1"), "")
	require.NoError(t, v.console.Close(), "it ends the action that waits for a consumer")
	require.Equal(t, http.StatusServiceUnavailable, v.get("").status)
}

func TestConsoleShowsWhatIsHeldAndNeverReplaysItOutOfTurn(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeys("aaa")
	q, h := tp.queue(holdKeys), declining("0/0")
	q.serve(tp.config(plain), h.handle)
	q.awaitEntries(3)
	v := q.console()
	require.Contains(t, v.get(q.view("entry", "&id=0-0")).text(), "Held behind it List 2 entries 0-1")
	require.Contains(t, v.get(q.view("entry", "&id=0-2")).text(), "It waits behind 0-0")
	require.Contains(t, v.propose(q, "ignore", "").text(), "2 entries that never ran")
	require.Equal(t, http.StatusConflict, v.propose(q, "republish", "&behind=0-0").status)

	h.decline()
	proposal := v.propose(q, "replay", "")
	require.Contains(t, proposal.text(), "Replay entry 0-0")
	v.confirm(proposal, "")
	require.Equal(t, []string{"0/0", "0/1", "0/2"}, h.await(tp, 3))
}

// upload sends a form with a file.
func (v visitor) upload(address string, content []byte) webPage {
	v.t.Helper()
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, err := form.CreateFormFile("file", "payload.bin")
	require.NoError(v.t, err)
	require.NoError(v.t, second(file.Write(content)))
	require.NoError(v.t, form.Close())
	return v.request(http.MethodPost, address, form.FormDataContentType(), &body)
}

func TestConsoleEditsAnEntry(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q, payloads := tp.queue(), make(chan string, 3)
	q.letters.create(1)
	q.letters.send(q.letter(0, 0, []byte("\n{\"currency\":\n\"EURO\"}")), q.letter(0, 1, []byte("a\r\nb")), q.letter(0, 2, []byte("c"), "millrace-dlq-replayable", "false"))
	q.serve(tp.config(plain), func(msg *message.Message) error {
		payloads <- string(msg.Payload)
		return nil
	})
	v := q.console()
	edit := func(id string) (form string, p webPage) {
		v.get(q.view("entry", "&id="+id))
		return q.form("edit", "&id="+id), v.get(q.view("edit", "&id="+id))
	}

	form, p := edit("0-0")
	require.Contains(t, p.html, ">\n\n{&#34;currency", "a browser drops the first newline")
	require.Contains(t, v.post(form, "value", "\r\n{\"currency\":\r\n\"EURO\"}").text(), "the same as the parked one")
	require.Contains(t, v.post(form, "value", "{").text(), "The parked value is JSON, and the new one is not")
	proposal := v.post(form, "value", "{\"currency\":\r\n\"EUR\"}")
	require.NotContains(t, v.as("viewer").get(proposal.address).text(), "EUR")
	require.Contains(t, v.confirm(proposal, "a typo").text(), "Resolved 1")
	require.Equal(t, "{\"currency\":\n\"EUR\"}", await(t, "the edit runs", payloads))

	form, p = edit("0-1")
	require.NotContains(t, p.html, "<textarea")
	require.Contains(t, v.post(form, "value", "a\r\nc").text(), "Choose a file")
	require.Equal(t, http.StatusRequestEntityTooLarge, v.upload(form, make([]byte, 4<<20+1)).status)
	v.confirm(v.upload(form, []byte("\xff\r\n")), "")
	require.Equal(t, "\xff\r\n", await(t, "the file runs", payloads))

	form, _ = edit("0-2")
	v.confirm(v.post(form, "value", "d"), "")
	require.Equal(t, "d", await(t, "the edit is republished", payloads))
	require.Equal(t, []string{"on-call replay 0-0 edited resolved a typo", "on-call replay 0-1 edited resolved", "on-call republish 0-2 edited " + tp.name + " resolved"}, q.story(""))
}

func TestConsoleRepublishesIgnoresAndPrunes(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q, retry := tp.queue(), tp.sibling(".retry")
	retry.create(1)
	q.fill(5, 1)
	v := q.console()
	require.Contains(t, v.propose(q, "prune", "").text(), "nothing to prune")
	for _, bad := range [][]string{{"topic", "a b"}, {"limit", "0"}, {"rate", "NaN"}} {
		require.Equal(t, http.StatusBadRequest, v.propose(q, "republish", "", bad...).status, bad)
	}
	require.Contains(t, v.confirm(v.propose(q, "republish", "", "topic", "no-"+tp.name), "").text(), "does not exist")

	proposal := v.propose(q, "republish", "", "limit", "2")
	require.Contains(t, proposal.text(), fmt.Sprintf("Back to %s: 2 entries", tp.name))
	v.confirm(proposal, "")
	proposal = v.propose(q, "republish", "&id=0-2", "topic", retry.name)
	require.Contains(t, proposal.text(), fmt.Sprintf("From another topic, %s: 1 entry", tp.name))
	v.confirm(proposal, "")
	require.Equal(t, []int{2, 1}, []int{len(tp.records()), len(retry.records())})

	proposal = v.propose(q, "prune", "")
	require.Contains(t, proposal.text(), "Delete 3 resolved records")
	require.NotContains(t, proposal.html, `name="reason"`, "no history would keep it")
	v.confirm(v.propose(q, "ignore", "&id=0-3"), "a test order")
	requireNothingDone(t, v.confirm(proposal, ""), "The queue has changed", "4 records")
	require.Len(t, q.letters.records(), 5)
	require.Contains(t, v.confirm(v.propose(q, "prune", ""), "").text(), "Deleted 4")
	require.Len(t, q.letters.records(), 1)
	require.Equal(t, []string{"on-call ignore 0-3 resolved a test order"}, q.story("0-3"))
}

// Package dlq lets a republishing run an entry beside another operator's, so the console must keep its own actions apart.
func TestConsoleRepublishesNoEntryThatAnotherOfItsActionsIsRunning(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	q.fill(4, 1)
	v := q.console()
	beginAndAwait := func(proposal webPage, text string) (stop string) {
		p := v.begin(proposal, "")
		until(t, "the action shows "+text, func() bool {
			p = v.request(http.MethodGet, p.address, "", nil)
			return strings.Contains(p.text(), text)
		})
		return p.addresses("?do=stop")[0]
	}

	stop := beginAndAwait(v.propose(q, "republish", "", "limit", "2", "rate", "0.0001"), "Resolved 1")
	requireNothingDone(t, v.confirm(v.propose(q, "republish", "&id=0-1"), ""), "still working on 1 entry")
	requireNothingDone(t, v.confirm(v.propose(q, "replay", "&id=0-1"), ""), "still working on 1 entry")
	requirePageSays(t, v.confirm(v.propose(q, "republish", "&id=0-3"), ""), http.StatusOK, "Resolved 1")
	v.get(v.post(stop).address)

	stop = beginAndAwait(v.propose(q, "replay", "", "failures", "1"), "Queued 1")
	requireNothingDone(t, v.confirm(v.propose(q, "republish", "&id=0-2"), ""), "still working on 1 entry")
	v.get(v.post(stop).address)
	proposal := v.propose(q, "republish", "")
	require.Contains(t, proposal.text(), "1 entry queued for a replay")
	requirePageSays(t, v.confirm(proposal, ""), http.StatusOK, "Resolved 2")
	require.Len(t, tp.records(), 4)
}
