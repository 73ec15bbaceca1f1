// Package metrics has Prometheus collectors for Millrace's subscribers and dead-letter
// queues. They do their work when they are scraped, and sit beside Watermill's own
// metrics component, which times handlers. docs/operating.md lists the metrics and their labels.
// The series of a pause, a breaker, a limit or transactions exist only where there is one.
package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace"
)

func perPartition(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("millrace_subscriber_"+name, help, []string{"group", "topic", "partition"}, nil)
}

func perTopic(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("millrace_subscriber_"+name, help, []string{"group", "topic"}, nil)
}

var (
	lag           = perPartition("lag_records", "Offsets from the group's commit to the partition's end.")
	inFlight      = perPartition("in_flight_messages", "Messages that are received and not yet answered.")
	bufferedBytes = perPartition("buffered_bytes", "Memory that unacked records take of MaxBufferedBytes.")
	oldestUnacked = perPartition("oldest_unacked_age_seconds", "How long the oldest unacked record has been the oldest.")

	acks           = perTopic("acks_total", "Deliveries that were acked.")
	nacks          = perTopic("nacks_total", "Deliveries that were nacked.")
	rebalances     = perTopic("rebalances_total", "Rebalances that this member took part in.")
	commitFailures = perTopic("commit_failures_total", "Commit requests that failed, other than by a rebalance.")
)

// SubscriberCollector reports on Subscribers. A registry takes only one: Add the others to it.
type SubscriberCollector struct{ subscribers list[*millrace.Subscriber] }

// NewSubscriberCollector returns a collector to register.
func NewSubscriberCollector(subscribers ...*millrace.Subscriber) *SubscriberCollector {
	c := &SubscriberCollector{}
	c.Add(subscribers...)
	return c
}

// Add reports on these too. It is safe at any time, as in cqrs's SubscriberConstructor.
func (c *SubscriberCollector) Add(subscribers ...*millrace.Subscriber) {
	c.subscribers.add(subscribers)
}

// Describe implements prometheus.Collector.
func (*SubscriberCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		lag, inFlight, bufferedBytes, oldestUnacked, acks, nacks, rebalances, commitFailures,
		paused, breakerOpen, breakerOpenings, rateLimit, inFlightLimit, transactions, stagedBytes,
	} {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *SubscriberCollector) Collect(metrics chan<- prometheus.Metric) {
	gauges, counters := samples{}, samples{}
	flow := newFlowSamples()
	for _, subscriber := range c.subscribers.all() {
		stats, totals := subscriber.Stats(), subscriber.Totals()
		flow.add(stats, totals)
		for _, s := range stats {
			labels := labels{s.Group, s.Topic, strconv.Itoa(int(s.Partition))}
			gauges.raise(lag, labels, float64(s.Lag))
			gauges.raise(oldestUnacked, labels, s.OldestUnacked.Seconds())
			gauges.add(inFlight, labels, float64(s.InFlight))
			gauges.add(bufferedBytes, labels, float64(s.BufferedBytes))
		}
		for _, t := range totals {
			labels := labels{t.Group, t.Topic}
			counters.add(acks, labels, float64(t.Acked))
			counters.add(nacks, labels, float64(t.Nacked))
			counters.add(rebalances, labels, float64(t.Rebalances))
			counters.add(commitFailures, labels, float64(t.CommitFailures))
		}
	}
	gauges.send(metrics, prometheus.GaugeValue, 3)
	counters.send(metrics, prometheus.CounterValue, 2)
	flow.send(metrics)
	collectTransactions(c.subscribers.all(), metrics)
}
