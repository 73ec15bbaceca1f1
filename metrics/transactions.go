package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace"
)

var (
	transactions = prometheus.NewDesc("millrace_subscriber_transactions_total",
		"Transactions by their outcome: committed, aborted or unknown. Missing without Transactions.", []string{"group", "outcome"}, nil)
	stagedBytes = prometheus.NewDesc("millrace_subscriber_staged_bytes",
		"Memory that acked outputs take of MaxStagedBytes until they are committed. Missing without Transactions.", []string{"group"}, nil)
)

func collectTransactions(subscribers []*millrace.Subscriber, metrics chan<- prometheus.Metric) {
	gauges, counters := samples{}, samples{}
	for _, subscriber := range subscribers {
		s, ok := subscriber.TransactionStats()
		if !ok {
			continue
		}
		gauges.add(stagedBytes, labels{s.Group}, float64(s.StagedBytes))
		for outcome, n := range map[string]uint64{"committed": s.Committed, "aborted": s.Aborted, "unknown": s.Unknown} {
			counters.add(transactions, labels{s.Group, outcome}, float64(n))
		}
	}
	gauges.send(metrics, prometheus.GaugeValue, 1)
	counters.send(metrics, prometheus.CounterValue, 2)
}
