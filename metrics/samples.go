package metrics

import (
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

type labels [4]string

type series struct {
	desc   *prometheus.Desc
	labels labels
}

// samples merges what has the same labels, such as two subscriptions without a group. A scrape fails on a repeated series.
type samples map[series]float64

func (s samples) add(desc *prometheus.Desc, l labels, value float64) { s[series{desc, l}] += value }

func (s samples) raise(desc *prometheus.Desc, l labels, value float64) {
	s[series{desc, l}] = max(s[series{desc, l}], value)
}

func (s samples) lower(desc *prometheus.Desc, l labels, value float64) {
	if earlier, ok := s[series{desc, l}]; !ok || value < earlier {
		s[series{desc, l}] = value
	}
}

// send uses the first n labels.
func (s samples) send(metrics chan<- prometheus.Metric, kind prometheus.ValueType, n int) {
	for one, value := range s {
		one.labels[0] = strings.ToValidUTF8(one.labels[0], "\ufffd") // a group's name may be any bytes
		metrics <- prometheus.MustNewConstMetric(one.desc, kind, value, one.labels[:n]...)
	}
}

// list takes each element once, and no zero one.
type list[T comparable] struct {
	mu       sync.Mutex
	elements []T
}

func (l *list[T]) add(elements []T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var zero T
	for _, element := range elements {
		if element != zero && !slices.Contains(l.elements, element) {
			l.elements = append(l.elements, element)
		}
	}
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.elements)
}
