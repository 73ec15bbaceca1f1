package store

import (
	"slices"

	"github.com/millrace/millrace/internal/steer"
)

// LastReading returns the newest report of a member that reads a topic, or nil. The members of one group may read
// different topics, with different settings. An empty topic stands for any.
func (r *Reports) LastReading(topic string) *steer.Report {
	var last placedReport
	for _, report := range r.newest {
		if report.offset >= last.offset && (topic == "" || slices.Contains(report.Topics, topic)) {
			last = report
		}
	}
	return last.Report
}
