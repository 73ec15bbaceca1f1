package groups

import (
	"fmt"
	"html/template"
	"slices"
	"time"

	"github.com/millrace/millrace/console/internal/chart"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
)

const (
	mostSamples = 60
	// longestGap is the time without a reading after which the charts begin anew, since they draw their samples at even steps.
	longestGap = 2 * time.Minute
)

// snapshot is one reading of a group, with the samples of the readings before it. All requests share it, and none changes it.
type snapshot struct {
	control.Status
	at       time.Time
	names    map[string]string // has the members' names, by ID
	topics   []string
	findings []finding

	lag      int64 // is -1 if no partition's is known
	reported bool  // says that a recent report gives inFlight and rate
	inFlight int
	rate     float64

	lags, rates   series
	partitionLags map[partitionID]series
}

type partitionID struct {
	topic  string
	number int32
}

// newSnapshot continues the series of last, which may be nil.
func newSnapshot(status control.Status, last *snapshot, now time.Time) *snapshot {
	if last == nil || now.Sub(last.at) > longestGap {
		last = &snapshot{}
	}
	s := &snapshot{Status: status, at: now, names: groupinfo.MemberNames(status.Members), lag: -1, partitionLags: map[partitionID]series{}}
	for _, p := range status.Partitions {
		s.topics = append(s.topics, p.Topic)
		if p.Lag >= 0 {
			id := partitionID{p.Topic, p.Partition}
			s.lag, s.partitionLags[id] = max(0, s.lag)+p.Lag, last.partitionLags[id].with(float64(p.Lag))
		}
		if !p.ReportedAt.IsZero() && !p.Old {
			s.reported, s.inFlight, s.rate = true, s.inFlight+p.InFlight, s.rate+p.Rate
		}
	}
	if s.lag >= 0 {
		s.lags = last.lags.with(float64(s.lag))
	}
	if s.reported {
		s.rates = last.rates.with(s.rate)
	}
	s.topics = slices.Compact(s.topics)
	s.findings = s.find()
	return s
}

// series has a value from each of the last readings, oldest first.
type series []float64

// with returns a copy that ends in a value.
func (s series) with(value float64) series {
	return slices.Concat(s[max(0, len(s)+1-mostSamples):], series{value})
}

// chart draws nothing for no values, and a level line for one.
func (s series) chart(what string) template.HTML {
	switch len(s) {
	case 0:
		return ""
	case 1:
		return chart.Line(what+": one reading so far", s.with(s[0]))
	}
	return chart.Line(fmt.Sprintf("%s: from %s to %s in the last %d readings", what, web.Number(int64(s[0])), web.Number(int64(s[len(s)-1])), len(s)), s)
}
