package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
)

// wiredMember is a member whose control client can be broken by itself.
type wiredMember struct {
	*member
	control *steerer
	wire    *wire // carries only the control client's requests
}

// wiredControl returns a control client and its wire.
func (tp *topic) wiredControl(changes ...func(*control.Config)) (*steerer, *wire) {
	config := sarama.NewConfig()
	w, wired := tapSarama(config), func(c *control.Config) { c.OverwriteSaramaConfig = config }
	return tp.steerer(slices.Insert(changes, 0, wired)...), w
}

// givingUpSoon shortens the timeouts of a wiredControl.
func givingUpSoon(c *control.Config) {
	c.OverwriteSaramaConfig.Net.ReadTimeout, c.OverwriteSaramaConfig.Metadata.Timeout = 2*time.Second, 5*time.Second
}

func (tp *topic) subscribeWired(client *steerer, w *wire) wiredMember {
	config := tp.config(plain)
	config.Control = client.Client
	return wiredMember{tp.subscribe(config), client, w}
}

func doNotCreateControlTopic(c *control.Config) { c.DoNotCreateTopics = true }

// halfPaused returns a member of two partitions. An operator has paused the first, and has limited the rate.
func halfPaused(tp *topic, changes ...func(*control.Config)) (*steerer, wiredMember) {
	operator, m := tp.steerer(), tp.subscribeWired(tp.wiredControl(changes...))
	operator.awaitReports(1)
	operator.requireApplied(1)(operator.Pause(operator.ctx(), operator.only(0), control.PauseOptions{}))
	operator.requireApplied(1)(operator.Limit(operator.ctx(), operator.whole(), control.LimitOptions{Rate: new(500.0)}))
	return operator, m
}

// requireHalfPaused checks that a member obeys the orders of halfPaused, is ready, and delivers.
func (m *member) requireHalfPaused(tp *topic) {
	m.t.Helper()
	tp.publish(1)
	msg := m.takeExactly(1)[0]
	msg.Ack()
	require.EqualValues(m.t, 1, idOf(msg).partition)
	require.Equal(m.t, []millrace.Pauses{byOperator, {}}, m.pausedBy())
	require.EqualValues(m.t, 500, m.Stats()[1].RateLimit)
	require.NoError(m.t, m.Ready())
}

// requireLifted ends the orders of halfPaused.
func (m *member) requireLifted(operator *steerer) {
	m.t.Helper()
	require.NoError(m.t, second(operator.Resume(operator.ctx(), operator.whole(), control.ResumeOptions{})))
	require.NoError(m.t, second(operator.Limit(operator.ctx(), operator.whole(), control.LimitOptions{Rate: new(0.0)})))
	m.handle(new(ledger).ack)
	until(m.t, "the orders are lifted", func() bool {
		return slices.Equal(m.pausedBy(), []millrace.Pauses{{}, {}}) && m.Stats()[1].RateLimit == 0
	})
}

// controlOutage keeps one client from the control topic until end is called.
type controlOutage struct {
	begin func(records *topic, w *wire) (end func())
	says  string // is in the reason that a member gives
}

var controlOutages = map[string]controlOutage{
	"denied": {says: "not authorized", begin: func(records *topic, _ *wire) func() { return records.deny(sarama.AclResourceTopic) }},
	"unreachable": {says: errWire.Error(), begin: func(_ *topic, w *wire) func() {
		w.setDown(true)
		return func() { w.setDown(false) }
	}},
	"silent": {says: "no answer", begin: func(_ *topic, w *wire) func() {
		w.setSilent()
		return func() { w.mute() }
	}},
}

func eachControlOutage(t *testing.T, test func(*testing.T, controlOutage)) {
	t.Parallel()
	for name, outage := range controlOutages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, outage)
		})
	}
}

func TestRunningMemberKeepsItsOrdersThroughAnOutageOfTheControlTopic(t *testing.T) {
	eachControlOutage(t, func(t *testing.T, outage controlOutage) {
		tp := newTopic(t, 2)
		operator, m := halfPaused(tp, givingUpSoon)
		end := outage.begin(operator.records, m.wire)
		m.control.logs.await("Cannot read the control topic")
		m.logs.await("Cannot write to the control topic")
		m.requireHalfPaused(tp)

		end()
		m.control.logs.await("can be read again")
		m.logs.await("can be written to again")
		m.requireLifted(operator)
		require.Len(t, m.control.logs.matching("ERROR"), 1)
		require.Len(t, m.logs.matching("ERROR"), 1)
	})
}

func TestNewMemberStaysOutOfItsGroupUntilItHasReadTheControlTopic(t *testing.T) {
	eachControlOutage(t, func(t *testing.T, outage controlOutage) {
		tp := newTopic(t, 2)
		operator, first := halfPaused(tp)
		first.stop()
		client, w := tp.wiredControl(givingUpSoon)
		end := outage.begin(operator.records, w)
		m := tp.subscribeWired(client, w)
		m.awaitUnready(outage.says)
		require.ErrorContains(t, m.Ready(), operator.records.name)
		tp.publish(1, 0)
		m.expectNothing()
		require.Empty(t, tp.assignment())

		end()
		m.awaitClaims(2)
		m.requireHalfPaused(tp)
		require.LessOrEqual(t, len(m.logs.matching("ERROR")), 1)
	})
}

func TestNewMemberStartsAnywayWhenItsTimeIsOverAndObeysOnceItCan(t *testing.T) {
	eachControlOutage(t, func(t *testing.T, outage controlOutage) {
		tp := newTopic(t, 2)
		operator, first := halfPaused(tp)
		first.stop()
		tp.publish(1, 0)
		client, w := tp.wiredControl(givingUpSoon, func(c *control.Config) { c.StartAnywayAfter = time.Second })
		end, began := outage.begin(operator.records, w), time.Now()
		m := tp.subscribeWired(client, w)
		m.next().Ack()
		require.GreaterOrEqual(t, time.Since(began), time.Second)
		m.awaitReady()
		m.requireLines(1, "ERROR", "StartAnywayAfter is over")

		end()
		m.requireLines(2, "INFO", "An operator's order is in force")
		m.requireHalfPaused(tp)
	})
}

// Each call of the client would wait for longer than the test does.
func TestMemberStopsWithoutWaitingForASilentControlTopic(t *testing.T) {
	t.Parallel()
	eitherWay(t, "running", func(t *testing.T, running bool) {
		tp := newTopic(t, 1)
		client, w := tp.wiredControl(func(c *control.Config) { c.OverwriteSaramaConfig.Metadata.Timeout = time.Hour })
		if !running {
			w.setSilent()
		}
		m := tp.subscribeWired(client, w)
		if running {
			tp.steerer().awaitReports(1)
			w.mute(kmsg.Produce, kmsg.Fetch, kmsg.ListOffsets)
			written := w.count(kmsg.Produce)
			until(t, "a report is on its way", func() bool { return w.count(kmsg.Produce) > written })
		}
		until(t, "the topic is asked for", func() bool { return w.dialled() > 0 })
		m.stop()
		require.NoError(t, await(t, "the client is closed", inBackground(client.Close)))
		until(t, "its connections are closed", func() bool { return w.sockets() == 0 })
		require.Empty(t, slices.Concat(m.logs.matching("ERROR"), client.logs.matching("ERROR")))
	})
}

func TestMemberThatCannotReportStillObeys(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	operator, m := halfPaused(tp, givingUpSoon)
	m.wire.setBroken(kmsg.Produce, true)
	change, err := operator.Resume(operator.ctx(), operator.whole(), control.ResumeOptions{})
	require.NoError(t, err)
	require.Contains(t, change.Receipts[0].Problem, "has not answered")
	m.logs.await("Cannot write to the control topic")
	require.Equal(t, []millrace.Pauses{{}, {}}, m.pausedBy())
	require.NoError(t, m.Ready())
}

func TestPauseRunsOutThoughTheControlClientIsClosed(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	operator, m := halfPaused(tp)
	require.NoError(t, second(operator.Pause(operator.ctx(), operator.whole(), control.PauseOptions{For: 3 * time.Second})))
	require.NoError(t, m.control.Close())
	m.requireHalfPaused(tp)
	require.Empty(t, m.logs.matching("ERROR"))
}

func TestMemberOfAClosedControlClientSaysSoAndMayStartAnyway(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	waiting, w := tp.wiredControl()
	starting, _ := tp.wiredControl(func(c *control.Config) { c.StartAnywayAfter = quiet })
	require.NoError(t, waiting.Close())
	require.NoError(t, starting.Close())
	tp.subscribeWired(waiting, w).awaitUnready("the control client is closed")
	tp.publish(1)
	tp.subscribeWired(starting, w).next().Ack()
}

func TestStatusAndListShowWhatKafkaTellsWhileTheControlTopicIsDenied(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	operator, _ := halfPaused(tp)
	allow := operator.records.deny(sarama.AclResourceTopic)
	defer allow()

	status := tp.steerer().status()
	require.Regexp(t, "cannot read the control topic.*not authorized", strings.Join(status.Warnings, "\n"))
	require.Equal(t, []int{1, 2}, []int{len(status.Members), len(status.Partitions)})
	groups, err := operator.List(operator.ctx())
	require.NoError(t, err)
	require.Contains(t, groups[slices.IndexFunc(groups, func(g control.Group) bool { return g.Name == tp.group })].Warning, "not authorized")
	require.ErrorIs(t, second(operator.Resume(operator.ctx(), operator.whole(), control.ResumeOptions{})), sarama.ErrTopicAuthorizationFailed)
}

func TestControlRecordThatCannotBeReadIsIgnoredLoggedOnceAndShown(t *testing.T) {
	t.Parallel()
	const valid = `{"format":1,"data":{}}`
	for says, record := range map[string][2]string{
		"unexpected end of JSON":       {"resume/$G/*/*", `{"format":1,`},
		"format version 2":             {"pause/$G/$G/0", `{"format":2,"data":"of a later release"}`},
		"does not know the kind":       {"drain/$G/*/*", valid},
		"is no limit":                  {"rate/$G/*/*", `{"format":1,"data":{"limit":-1}}`},
		"does not know the action":     {"request/$G/*/*/AAAAAAAAAAA", `{"format":1,"data":{"action":"swap"}}`},
		"not of the control topic's f": {"customer-7", "order 1"},
	} {
		t.Run(says, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 2)
			operator, m := halfPaused(tp)
			key := strings.ReplaceAll(record[0], "$G", tp.group)
			operator.records.put(key, record[1])
			operator.records.put(key, record[1])
			status := operator.awaitStatus("the member shows it", func(s control.Status) bool { return strings.Contains(s.Members[0].Fault, says) })
			require.Contains(t, fmt.Sprint(status.Warnings), says)
			require.NotContains(t, fmt.Sprint(status), "customer-7")
			m.requireHalfPaused(tp)

			operator.records.send(&sarama.ProducerMessage{Topic: operator.records.name, Key: sarama.StringEncoder(key)})
			m.requireLifted(operator)
			require.Empty(t, operator.status().Warnings, "a tombstone clears it")
			require.Len(t, m.control.logs.matching("ERROR"), 1)
		})
	}
}

func TestFloodOfForeignRecordsFillsNoLogAndStopsNoNewMember(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	operator, first := halfPaused(tp)
	first.stop()
	flood := make([]*sarama.ProducerMessage, 2000)
	for i := range flood {
		flood[i] = &sarama.ProducerMessage{Topic: operator.records.name, Partition: int32(i % 2), Key: sarama.StringEncoder(fmt.Sprint(i)), Value: sarama.StringEncoder("v")}
	}
	operator.records.send(flood...)
	m := tp.subscribeWired(tp.wiredControl())
	operator.awaitReports(1)
	m.requireHalfPaused(tp)
	require.Len(t, m.control.logs.matching("ERROR"), 20)
}
