package produce

import "github.com/rcrowley/go-metrics"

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
