package conn

import (
	"sync"

	"github.com/rcrowley/go-metrics"
)

// NoMetrics returns a registry that records nothing, for a config that nobody
// else can see. sarama's metrics cost nearly a tenth of a request on loopback.
func NoMetrics() metrics.Registry { return noMetrics{metrics.NewRegistry()} }

type noMetrics struct{ metrics.Registry }

func (r noMetrics) GetOrRegister(name string, metric any) any {
	switch metric.(type) {
	case func() metrics.Histogram:
		return metrics.NilHistogram{}
	case func() metrics.Meter:
		return metrics.NilMeter{}
	case func() metrics.Counter:
		return metrics.NilCounter{}
	default:
		return r.Registry.GetOrRegister(name, metric)
	}
}

// keptMetrics is for a connection that comes and goes. sarama would take the totals that all connections share out of the registry when it closes.
type keptMetrics struct{ metrics.Registry }

func (keptMetrics) Unregister(string) {}

// CheapMetrics returns a registry that adds to the user's, with histograms that take
// their values in bulk. A request updates a dozen, each of which has left the CPU's cache by then.
func CheapMetrics(user metrics.Registry) metrics.Registry { return cheapMetrics{user} }

type cheapMetrics struct{ metrics.Registry }

func (r cheapMetrics) GetOrRegister(name string, metric any) any {
	create, ok := metric.(func() metrics.Histogram)
	if !ok {
		return r.Registry.GetOrRegister(name, metric)
	}
	if known := r.Get(name); known != nil {
		return known
	}
	return r.Registry.GetOrRegister(name, func() metrics.Histogram { return &bulkHistogram{inner: create()} })
}

// bulkHistogram holds values back until it has many, or is read.
type bulkHistogram struct {
	mu    sync.Mutex
	n     int
	held  [64]int64
	inner metrics.Histogram
}

func (h *bulkHistogram) Update(value int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.held[h.n] = value
	if h.n++; h.n == len(h.held) {
		h.flush()
	}
}

func (h *bulkHistogram) flush() {
	for _, value := range h.held[:h.n] {
		h.inner.Update(value)
	}
	h.n = 0
}

func (h *bulkHistogram) whole() metrics.Histogram {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.flush()
	return h.inner
}

func (h *bulkHistogram) Clear()                             { h.whole().Clear() }
func (h *bulkHistogram) Count() int64                       { return h.whole().Count() }
func (h *bulkHistogram) Max() int64                         { return h.whole().Max() }
func (h *bulkHistogram) Mean() float64                      { return h.whole().Mean() }
func (h *bulkHistogram) Min() int64                         { return h.whole().Min() }
func (h *bulkHistogram) Percentile(p float64) float64       { return h.whole().Percentile(p) }
func (h *bulkHistogram) Percentiles(ps []float64) []float64 { return h.whole().Percentiles(ps) }
func (h *bulkHistogram) Sample() metrics.Sample             { return h.whole().Sample() }
func (h *bulkHistogram) Snapshot() metrics.Histogram        { return h.whole().Snapshot() }
func (h *bulkHistogram) StdDev() float64                    { return h.whole().StdDev() }
func (h *bulkHistogram) Sum() int64                         { return h.whole().Sum() }
func (h *bulkHistogram) Variance() float64                  { return h.whole().Variance() }
