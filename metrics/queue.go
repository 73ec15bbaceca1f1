package metrics

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/dlq"
)

// countTimeout keeps a queue that is down from failing the scrape.
const countTimeout = 2 * time.Second

func perQueue(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("millrace_dlq_"+name, help, []string{"queue"}, nil)
}

var (
	parked       = perQueue("parked_total", "Messages that this process has parked.")
	parkFailures = perQueue("park_failures_total", "Messages that this process could not park, and nacked.")
	pending      = perQueue("pending_entries", "Unresolved entries in the queue, from all who share it. Missing while up is 0.")
	up           = perQueue("up", "1 if the queue could be read for this scrape.")
)

// QueueCollector reports on dead-letter queues. Each scrape calls Queue.Len, for up
// to 2 s. A registry takes only one: Add the others to it.
type QueueCollector struct{ queues list[*dlq.Queue] }

// NewQueueCollector returns a collector to register.
func NewQueueCollector(queues ...*dlq.Queue) *QueueCollector {
	c := &QueueCollector{}
	c.Add(queues...)
	return c
}

// Add reports on these too. It is safe at any time.
func (c *QueueCollector) Add(queues ...*dlq.Queue) { c.queues.add(queues) }

// Describe implements prometheus.Collector.
func (*QueueCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{parked, parkFailures, pending, up} {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *QueueCollector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), countTimeout)
	defer cancel()
	var (
		counting sync.WaitGroup
		mu       sync.Mutex
	)
	gauges, counters := samples{}, samples{}
	for _, queue := range c.queues.all() {
		totals := queue.Totals()
		name := labels{totals.Topic}
		counters.add(parked, name, float64(totals.Parked))
		counters.add(parkFailures, name, float64(totals.ParkFailures))
		counting.Go(func() {
			n, err := queue.Len(ctx)
			mu.Lock()
			defer mu.Unlock()
			if gauges.raise(up, name, 0); err == nil {
				gauges.raise(up, name, 1)
				gauges.raise(pending, name, float64(n))
			}
		})
	}
	counting.Wait()
	gauges.send(metrics, prometheus.GaugeValue, 1)
	counters.send(metrics, prometheus.CounterValue, 1)
}
