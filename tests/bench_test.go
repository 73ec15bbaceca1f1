package tests

import (
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
)

// medians runs measure once per iteration, and reports the median of each unit.
func medians(b *testing.B, measure func() map[string]float64) {
	samples := map[string][]float64{}
	for b.Loop() {
		for unit, value := range measure() {
			samples[unit] = append(samples[unit], value)
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range samples {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}

// perSecond times work on n messages.
func perSecond(n int, work func()) float64 {
	began := time.Now()
	work()
	return float64(n) / time.Since(began).Seconds()
}

// backlog returns a topic of 8 partitions with n records of 100 bytes and a UUID header.
func backlog(b *testing.B, n int) *topic {
	tp := newTopic(b, 8)
	records, value := make([]*sarama.ProducerMessage, n), make([]byte, 100)
	for i := range records {
		records[i] = tp.nextRecord(int32(i%8), value)
		records[i].Headers[0].Value = []byte(watermill.NewUUID())
	}
	tp.send(records...)
	return tp
}
