package tests

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/metrics"
)

// scrape sums each metric over its series, and lints them.
func scrape(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	t.Helper()
	families, err := registry.Gather()
	require.NoError(t, err)
	problems, err := promlint.NewWithMetricFamilies(families).Lint()
	require.NoError(t, err)
	require.Empty(t, problems)
	sums := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			sums[strings.TrimPrefix(family.GetName(), "millrace_")] += metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
		}
	}
	return sums
}

func TestCollectorsReportAndPassTheLinter(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(3)
	q, config := tp.queue(func(c *dlq.Config) { c.MaxPending = 1 }), tp.config(plain)
	config.DrainTimeout = -1
	w, nacked := tap(&config), false
	m := tp.subscribe(config).handle(func(msg *message.Message) {
		if msg.UUID == "1/0" && !nacked {
			nacked = msg.Nack()
		} else if msg.UUID != "0/1" {
			msg.Ack()
		}
	})
	q.park("one")
	require.Error(t, q.fail(message.NewMessage("two", nil), errDeclined))

	subscribers, registry := metrics.NewSubscriberCollector(m.Subscriber), prometheus.NewPedanticRegistry()
	registry.MustRegister(subscribers, metrics.NewQueueCollector(q.Queue, tp.queue().Queue))
	tp.awaitCommits(1, 3) // Until both partitions are claimed, one alone can have the lag that is awaited.
	var sums map[string]float64
	until(t, "the lag has settled", func() bool {
		sums = scrape(t, registry)
		return sums["subscriber_lag_records"] == 2 && sums["dlq_up"] == 1
	})
	require.Positive(t, sums["subscriber_oldest_unacked_age_seconds"])
	require.Greater(t, sums["subscriber_buffered_bytes"], 200.0)
	for name, want := range map[string]float64{
		"subscriber_in_flight_messages": 1, "subscriber_acks_total": 4, "subscriber_nacks_total": 1, "subscriber_rebalances_total": 1,
		"dlq_parked_total": 1, "dlq_park_failures_total": 1, "dlq_pending_entries": 1,
	} {
		require.Equal(t, want, sums[name], name)
	}
	require.Empty(t, flowSeries(t, registry), "a program without flow control has none of its series")
	rules := readAll(t, "../docs/operating.md")
	for name := range sums {
		require.Contains(t, rules, "millrace_"+name)
	}

	w.setBroken(kmsg.OffsetCommit, true)
	tp.publish(1, 1)
	until(t, "a commit has failed", func() bool { return scrape(t, registry)["subscriber_commit_failures_total"] > 0 })
	w.setBroken(kmsg.OffsetCommit, false)
	m.stop()
	for range 2 { // with the same labels
		twin := tp.subscribe(tp.config(setup{membership: groupless}))
		twin.awaitReady()
		subscribers.Add(twin.Subscriber, m.Subscriber, nil)
	}
	q.ignore(everything)
	sums = scrape(t, registry)
	require.Equal(t, []float64{5, 0}, []float64{sums["subscriber_acks_total"], sums["dlq_pending_entries"]})
}

// flowSeries returns the series of flow control, each as its short name and its labels' values, but for group and topic.
func flowSeries(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	t.Helper()
	families, err := registry.Gather()
	require.NoError(t, err)
	ofFlow, series := regexp.MustCompile("paused|breaker|limit"), map[string]float64{}
	for _, family := range families {
		if !ofFlow.MatchString(family.GetName()) {
			continue
		}
		for _, metric := range family.GetMetric() {
			name := strings.TrimPrefix(family.GetName(), "millrace_subscriber_")
			for _, label := range metric.GetLabel() {
				if label.GetName() != "group" && label.GetName() != "topic" {
					name += " " + label.GetValue()
				}
			}
			series[name] += metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
		}
	}
	return series
}

// awaitFlowSeries waits until want is all that there is of flow control, and lints the scrape.
func awaitFlowSeries(t *testing.T, registry *prometheus.Registry, want map[string]float64) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Equal(c, want, flowSeries(t, registry)) }, patience, 10*time.Millisecond)
	scrape(t, registry)
}

func registryOf(subscribers ...*millrace.Subscriber) *prometheus.Registry {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(metrics.NewSubscriberCollector(subscribers...))
	return registry
}

func TestMetricsNameTheOwnerOfEachPause(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(1, 0)
	m := tp.subscribe(tp.config(plain))
	registry := registryOf(m.Subscriber)
	msg := m.next()

	m.Pause(tp.name, 1)
	awaitFlowSeries(t, registry, map[string]float64{"paused program 1": 1})
	millrace.PauseFor(msg.Context(), time.Hour)
	msg.Ack()
	awaitFlowSeries(t, registry, map[string]float64{"paused program 1": 1, "paused handler 0": 1, "paused handler 1": 1})
	m.Resume(tp.name)
	awaitFlowSeries(t, registry, map[string]float64{"paused handler 0": 1, "paused handler 1": 1})
}

func TestMetricsFollowTheBreakerThroughAnOutage(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	config := tp.config(plain)
	config.Breaker = &millrace.BreakerConfig{MinWait: 10 * time.Millisecond, MaxWait: 50 * time.Millisecond}
	var back atomic.Bool
	m := tp.subscribe(config).handle(func(msg *message.Message) {
		if back.Load() {
			msg.Ack()
		} else {
			msg.Nack()
		}
	})
	registry := registryOf(m.Subscriber)
	awaitFlowSeries(t, registry, map[string]float64{"breaker_open": 0, "breaker_openings_total": 0})

	tp.publish(3)
	awaitFlowSeries(t, registry, map[string]float64{
		"breaker_open": 1, "breaker_openings_total": 1, "in_flight_limit_messages": 1, "paused breaker 0": 1, "paused breaker 1": 1,
	})

	back.Store(true)
	tp.WaitCaughtUp(tp.group, tp.name)
	series := flowSeries(t, registry)
	delete(series, "in_flight_limit_messages") // The limit may still be ramping up.
	require.Equal(t, map[string]float64{"breaker_open": 0, "breaker_openings_total": 1}, series)

	m.stop()
	awaitFlowSeries(t, registry, map[string]float64{"breaker_openings_total": 1})
}

func TestMetricsGiveTheLowestLimitsInForce(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	config := tp.config(setup{model: millrace.KeyConcurrent, membership: groupless})
	unlimited := tp.subscribe(config)
	unlimited.awaitReady()
	config.MaxRate = 50
	limited := tp.subscribe(config)
	registry := registryOf(limited.Subscriber, unlimited.Subscriber) // Their series have the same labels.
	awaitFlowSeries(t, registry, map[string]float64{"rate_limit_messages_per_second": 50})

	require.NoError(t, unlimited.SetMaxRate("", 0.5))
	require.NoError(t, unlimited.SetMaxInFlight("", 9))
	require.NoError(t, limited.SetMaxInFlight(tp.name, 7))
	awaitFlowSeries(t, registry, map[string]float64{"rate_limit_messages_per_second": 0.5, "in_flight_limit_messages": 7})

	for _, m := range []*member{limited, unlimited} {
		require.NoError(t, m.SetMaxRate("", 0))
		require.NoError(t, m.SetMaxInFlight("", 0))
	}
	awaitFlowSeries(t, registry, map[string]float64{})
}

func get(t *testing.T, url string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(t, err)
	defer func() { require.NoError(t, response.Body.Close()) }()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func TestServiceExampleIsReadyReportsAndRepeatsNothingAtSIGTERM(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publishKeyed(300, func(n int) string { return strconv.Itoa(n % 5) })
	program := tp.runExample(t, "service", "127.0.0.1:0")
	url := program.lines(1)[0]
	until(t, "it is ready", func() bool { return get(t, url+"/ready") == "200 " })
	require.Contains(t, get(t, url+"/metrics"), "millrace_subscriber_lag_records{")
	handled := append(program.lines(20), program.stop()...)

	var l ledger
	for _, uuid := range handled {
		l.record(message.NewMessage(uuid, nil))
	}
	tp.subscribe(tp.config(byKey)).handle(l.ack)
	tp.WaitCaughtUp(tp.group, tp.name)
	l.requireEachOnce(tp)
}
