package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace"
)

var (
	paused = prometheus.NewDesc("millrace_subscriber_paused",
		"1 for each pause that holds the partition back, by its owner. Missing otherwise.",
		[]string{"group", "topic", "partition", "owner"}, nil)

	breakerOpen     = perTopic("breaker_open", "1 while the breaker is open, and 0 while it is closed. Missing without a breaker.")
	breakerOpenings = perTopic("breaker_openings_total", "Times that the breaker opened. Missing without a breaker.")
	rateLimit       = perTopic("rate_limit_messages_per_second", "The lowest rate limit in force. Missing without one.")
	inFlightLimit   = perTopic("in_flight_limit_messages", "The lowest limit from SetMaxInFlight, an operator, AdaptiveInFlight or the breaker. Missing without one.")
)

// flowSamples holds one scrape's samples of flow control. A Subscriber that uses none adds no sample.
// Breakers and limits belong to subscriptions, so their series have no partition.
type flowSamples struct{ pauses, gauges, counters samples }

func newFlowSamples() flowSamples { return flowSamples{samples{}, samples{}, samples{}} }

func (f flowSamples) add(stats []millrace.PartitionStats, totals []millrace.TopicTotals) {
	for _, s := range stats {
		f.addPauses(s)
		topic := labels{s.Group, s.Topic}
		if s.Breaker != millrace.BreakerOff {
			f.gauges.raise(breakerOpen, topic, 0)
			f.counters.add(breakerOpenings, topic, 0) // Prometheus sees the first opening only if the counter was 0 before.
		}
		if s.Breaker == millrace.BreakerOpen {
			f.gauges.raise(breakerOpen, topic, 1)
		}
		if s.RateLimit > 0 {
			f.gauges.lower(rateLimit, topic, s.RateLimit)
		}
		if s.InFlightLimit > 0 {
			f.gauges.lower(inFlightLimit, topic, float64(s.InFlightLimit))
		}
	}
	for _, t := range totals {
		if t.BreakerOpenings > 0 {
			f.counters.add(breakerOpenings, labels{t.Group, t.Topic}, float64(t.BreakerOpenings))
		}
	}
}

func (f flowSamples) addPauses(s millrace.PartitionStats) {
	owners := map[string]bool{"program": s.PausedBy.Program, "handler": s.PausedBy.Handler, "breaker": s.PausedBy.Breaker, "operator": s.PausedBy.Operator}
	for owner, inForce := range owners {
		if inForce {
			f.pauses.raise(paused, labels{s.Group, s.Topic, strconv.Itoa(int(s.Partition)), owner}, 1)
		}
	}
}

func (f flowSamples) send(metrics chan<- prometheus.Metric) {
	f.pauses.send(metrics, prometheus.GaugeValue, 4)
	f.gauges.send(metrics, prometheus.GaugeValue, 2)
	f.counters.send(metrics, prometheus.CounterValue, 2)
}
