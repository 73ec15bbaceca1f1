package tests

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/control"
)

func TestConsolePausesAndResumesARunningGroup(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 3)
	m, c := tp.subscribe(tp.steered(plain, func(c *control.Config) { c.Name = "pod-1" })), tp.groupConsole()
	c.operator.awaitReports(1)

	proposal := c.propose("pause", "topic", tp.name, "partitions", " 2, 0 ", "for", "30 min")
	requirePageSays(t, proposal, http.StatusOK, "Pause "+tp.name+"/0,2 of group "+tp.group+" for 30 min", "2 partitions")
	require.Empty(t, c.operator.status().Pauses)
	requirePageSays(t, c.confirm(proposal, "migration"), http.StatusOK, "Paused "+tp.name+"/0,2", "of 1 member", "pod-1")
	pauses := c.operator.status().Pauses
	require.Len(t, pauses, 2)
	for i, p := range pauses {
		require.Equal(t, control.Pause{Topic: tp.name, Partition: p.Partition, By: "on-call", Reason: "migration", At: p.At, Until: p.At.Add(30 * time.Minute)}, p, i)
	}
	c.operator.awaitStatus("the member obeys", func(s control.Status) bool {
		return s.Partitions[0].PausedBy.Operator && s.Partitions[2].PausedBy.Operator
	})
	tp.publish(1)
	require.Equal(t, []string{"1/0"}, uuids(m.takeExactly(1)))

	page := c.get(c.page())
	requirePageSays(t, page, http.StatusOK, fmt.Sprintf("Paused %s/0, %[1]s/2 was paused by on-call", tp.name), "migration")
	proposal = c.press(page, "Resume")
	requirePageSays(t, proposal, http.StatusOK, "There it ends the pause of", "migration")
	requirePageSays(t, c.confirm(proposal, ""), http.StatusOK, "Resumed "+tp.name+"/0,2")
	require.ElementsMatch(t, []string{"0/0", "2/0"}, uuids(m.take(2)))
	requirePageSays(t, c.press(page, "Resume"), http.StatusConflict, "No operator's pause holds")
}

func TestConsoleEndsNoOrderThatItHasNotShown(t *testing.T) {
	t.Parallel()
	c := halfConsumed(newTopic(t, 2)).groupConsole()
	o := c.operator
	c.confirm(c.propose("pause"), "")
	resume, shorter, limit := c.propose("resume"), c.propose("pause", "for", "1m"), c.propose("limit", "rate", "100")

	o.requireApplied(0)(o.Pause(o.ctx(), o.only(1), control.PauseOptions{By: "bob", Reason: "corrupt data"}))
	o.requireApplied(0)(o.Pause(o.ctx(), o.whole(), control.PauseOptions{By: "carol", For: time.Hour}))
	o.requireApplied(0)(o.Limit(o.ctx(), o.only(), control.LimitOptions{By: "dave", Rate: new(1.0)}))
	before := o.status()
	requireNothingDone(t, c.confirm(resume, ""), "by bob", "corrupt data")
	requireNothingDone(t, c.confirm(shorter, ""), "by carol")
	requireNothingDone(t, c.confirm(limit, ""), "by dave")
	require.Equal(t, before, o.status())

	first, second := c.propose("resume"), c.as("support").post(c.change("resume"))
	requirePageSays(t, first, http.StatusOK, "by on-call", "by bob", "by carol")
	requirePageSays(t, c.confirm(first, ""), http.StatusOK, "Resumed group", "The group is stopped")
	requireNothingDone(t, c.as("support").confirm(second, ""), "somebody has resumed it")
	require.Empty(t, o.status().Pauses)
}

func TestConsoleLetsOnlyOneOfTwoUsersSetALimitAtOnce(t *testing.T) {
	t.Parallel()
	c := halfConsumed(newTopic(t, 1)).groupConsole()
	users := []visitor{c.as("on-call"), c.as("support")}
	proposals := []webPage{users[0].post(c.change("limit"), "rate", "1"), users[1].post(c.change("limit"), "rate", "2")}
	outcomes := make([]string, 2)
	var both sync.WaitGroup
	for i, user := range users {
		both.Go(func() { outcomes[i] = user.confirm(proposals[i], "").text() })
	}
	both.Wait()
	winner := int(*c.operator.status().Limits[0].Rate) - 1
	require.Contains(t, outcomes[winner], "Limited group")
	require.Contains(t, outcomes[1-winner], "Nothing was done")
}

func TestConsoleSetsAndLiftsLimitsAndNamesTheMemberThatCannotObey(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.subscribe(tp.config(plain))
	tp.awaitMembers(1)
	c := tp.groupConsole()
	outcome := c.confirm(c.propose("limit", "topic", tp.name, "rate", " 0.5 /s", "in-flight", "4"), "slow database")
	requirePageSays(t, outcome, http.StatusOK, "to 0.5 a second and 4 in flight", "Applied by 0 of 1 member", "not applied: it sends no reports", "finished with problems")
	page := c.get(c.page())
	requirePageSays(t, page, http.StatusOK, "limited to 0.5/s for each member on-call", "limited to 4 in flight", "slow database", "No report")

	requirePageSays(t, c.confirm(c.press(page, "Lift the limit of "+tp.name+" to 0.5/s"), ""), http.StatusOK, "Lifted the limit on the rate")
	limits := c.operator.status().Limits
	require.Len(t, limits, 1)
	require.Equal(t, control.Limit{Topic: tp.name, InFlight: new(4), By: "on-call", Reason: "slow database", At: limits[0].At}, limits[0])
	requirePageSays(t, c.propose("rewind", "to", "oldest"), http.StatusBadRequest, "stop the group first")
}

func TestConsoleSkipsInAStoppedGroupAndShowsTheKeyOnlyWithTheRight(t *testing.T) {
	t.Parallel()
	tp := halfConsumed(newTopic(t, 1))
	c, q := tp.groupConsole(), tp.queue()
	at := func(offset string, more ...string) []string {
		return append([]string{"topic", tp.name, "partition", "0", "offset", offset}, more...)
	}
	proposal := c.propose("skip", at(" 2 ", "expires", "10m")...)
	requirePageSays(t, proposal, http.StatusOK, "secret-key-2", "it will never run")
	require.NotContains(t, c.as("support").get(proposal.address).html, "secret-key")
	require.NotContains(t, c.as("support").post(c.change("skip"), at("2")...).html, "secret-key")
	requirePageSays(t, c.confirm(proposal, ""), http.StatusOK, "Skipped "+tp.name+"/0@2")
	request := c.operator.status().Requests[0]
	require.Equal(t, 10*time.Minute, request.Expires.Sub(request.At))

	requirePageSays(t, c.propose("skip", at("3", "park", "true")...), http.StatusBadRequest, "give its topic as the Queue")
	q.letters.create(1)
	requirePageSays(t, c.confirm(c.propose("skip", at("3", "park", "true", "queue", q.letters.name)...), ""), http.StatusOK, "Parked")
	require.Equal(t, []string{"0/3"}, entryUUIDs(q.awaitEntries(1)))

	late := c.propose("skip", at("4")...)
	tp.commit(0, 5, "")
	requireNothingDone(t, c.confirm(late, ""), "Nothing was skipped", "offset 4 is already finished")
	require.Equal(t, []int64{5}, tp.commits())
}

func TestConsoleRewindsARunningGroupOnceForTwoUsers(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(3)
	var p passes
	tp.subscribe(tp.steered(plain)).handle(p.ack)
	p.requireEach(tp, times(1))
	c := tp.groupConsole()
	c.operator.awaitReports(1)

	first, same, other := c.propose("rewind", "to", "oldest"), c.as("support").post(c.change("rewind"), "to", "oldest"), c.propose("rewind", "to", "1")
	requirePageSays(t, first, http.StatusOK, "passing over 0 records and repeating 6", tp.name+"/1 3 0 0 3")
	requirePageSays(t, c.confirm(first, "new tax rules"), http.StatusOK, "Rewound group "+tp.group+" to oldest", tp.name+"/1 3 0 0 3 done")
	requirePageSays(t, c.as("support").confirm(same, ""), http.StatusOK, "joined that request", "new tax rules")
	requireNothingDone(t, c.confirm(other, ""), "on-call has just asked for a rewind")
	requirePageSays(t, c.confirm(first, ""), http.StatusOK, "Rewound group")
	p.requireEach(tp, times(2))
}

func TestConsoleRewindsToEachKindOfPlace(t *testing.T) {
	t.Parallel()
	for to, want := range map[string]int64{" Newest ": 5, "1": 1, "2h": 0, "2001-03-01 12:00": 0, "2001-03-01 12:00:00 UTC": 0} {
		t.Run(to, func(t *testing.T) {
			t.Parallel()
			tp := halfConsumed(newTopic(t, 2))
			c := tp.groupConsole()
			proposal := c.propose("rewind", "topic", tp.name, "partitions", "1", "to", to)
			require.Equal(t, want > 2, strings.Contains(proposal.text(), "forward over 3 unfinished records"), proposal.text())
			tp.publish(2) // A late confirmation must not pass over these too.
			requirePageSays(t, c.confirm(proposal, ""), http.StatusOK, "Rewound "+tp.name+"/1")
			require.Equal(t, []int64{2, want}, tp.commits())
		})
	}
}

func TestConsoleRefusesAMoveForwardThatHasBecomeOneBack(t *testing.T) {
	liveAndStopped(t, func(t *testing.T, stopped bool) {
		tp := halfConsumed(newTopic(t, 1))
		c := tp.groupConsole()
		var m *member
		if !stopped {
			m = tp.subscribe(tp.steered(plain))
			c.operator.awaitReports(1)
		}
		proposal := c.propose("rewind", "to", "3")
		if stopped {
			tp.commit(0, 5, "")
		} else {
			m.handle(func(msg *message.Message) { msg.Ack() })
			tp.awaitCommits(5)
		}
		requireNothingDone(t, c.confirm(proposal, ""), "has gone on to offset 5")
		require.Empty(t, c.operator.status().Requests)
	})
}

func TestConsoleSaysThatAStoppedRequestStaysOpen(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	memberConfig := producerConfig()
	memberWire := tapSarama(memberConfig)
	var p passes
	tp.subscribe(tp.steered(plain, func(c *control.Config) { c.OverwriteSaramaConfig = memberConfig })).handle(p.ack)
	p.requireEach(tp, times(1))
	c := tp.groupConsole()
	c.operator.awaitReports(1)

	proposal := c.propose("rewind", "to", "oldest", "expires", "1h")
	memberWire.setDown(true)
	running := c.begin(proposal, "")
	c.operator.awaitRequest(control.Open)
	requirePageSays(t, c.get(c.post(running.addresses("?do=stop")[0]).address), http.StatusOK, "Stopped by on-call", "stays open")
	c.await(c.page(), "Open request rewind")
	memberWire.setDown(false)
	p.requireEach(tp, times(2))
}

func TestConsoleNamesTheFieldOfAGroupsFormThatIsWrong(t *testing.T) {
	t.Parallel()
	tp := halfConsumed(newTopic(t, 2))
	c := tp.groupConsole()
	for query, want := range map[string]string{
		"pause?for=soon":                                   "For cannot be",
		"pause?for=0":                                      "For cannot be",
		"pause?partitions=1":                               "Partitions need a Topic",
		"pause?topic=TOPIC&partitions=,":                   "Partitions \",\" is not",
		"pause?topic=TOPIC&partitions=2":                   "Partitions has 2",
		"resume?topic=other":                               "Topic \"other\" is not",
		"limit?":                                           "Give a Rate",
		"limit?rate=-1":                                    "Rate cannot be",
		"limit?rate=NaN":                                   "Rate cannot be",
		"limit?in-flight=1.5":                              "In flight cannot be",
		"limit?topic=TOPIC&partitions=1&rate=1":            "leave Partitions out",
		"skip?partition=0&offset=2":                        "Topic is empty",
		"skip?topic=TOPIC&offset=2":                        "Partition cannot be",
		"skip?topic=TOPIC&partition=7&offset=2":            "partition 7 not found",
		"skip?topic=TOPIC&partition=0&offset=-2":           "Offset cannot be",
		"skip?topic=TOPIC&partition=0&offset=99":           "offset 99",
		"skip?topic=TOPIC&partition=0&offset=2&queue=q":    "invalid Queue",
		"skip?topic=TOPIC&partition=0&offset=2&expires=2h": "invalid Expires after",
		"rewind?":                 "To is missing",
		"rewind?to=then":          "To \"then\" is not a place",
		"rewind?to=2999-01-01":    "invalid To",
		"rewind?to=99":            "offset 99 is not in the log",
		"rewind?to=1&expires=now": "Expires after cannot be",
	} {
		change, form, _ := strings.Cut(strings.ReplaceAll(query, "TOPIC", tp.name), "?")
		page := c.request(http.MethodPost, c.change(change), "application/x-www-form-urlencoded", strings.NewReader(form))
		requirePageSays(t, page, http.StatusBadRequest, want)
	}
	requirePageSays(t, c.get("?view=group"), http.StatusNotFound, "names no group")
	requirePageSays(t, c.get(c.page()+"-misspelt"), http.StatusNotFound, "not found")
	requirePageSays(t, c.get(c.form("delete")), http.StatusNotFound, "no such form")
}
