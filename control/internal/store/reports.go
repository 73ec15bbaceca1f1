package store

import (
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/steer"
)

const (
	// firstWindow is how many of the newest records are read first. Each further window is four times as long.
	firstWindow = 128
	// mostRead bounds the bytes of one search through the reports, for a topic that is not being compacted.
	mostRead = 64 << 20
	// witnesses is how many records tell the time at which a window begins, since one member's clock may be behind.
	witnesses = 32
)

// Reports holds the newest report of each member, of one group or of all. It is for one goroutine, and changes nothing on the cluster.
type Reports struct {
	client *statelog.Client
	topic  string
	group  string

	partition int32
	topicID   string
	low       int64             // is where the part that has been read begins
	high      statelog.Position // is where that part ends
	oldest    time.Time         // is about when its first record was written
	bytes     int
	newest    map[string]placedReport // is by member id
}

type placedReport struct {
	*steer.Report
	offset int64
}

// NewReports returns Reports that have read nothing. An empty group stands for all.
func NewReports(client *statelog.Client, topic, group string) *Reports {
	return &Reports{client: client, topic: topic, group: group, newest: map[string]placedReport{}}
}

// Of returns a member's newest report, or nil.
func (r *Reports) Of(memberID string) *steer.Report { return r.newest[memberID].Report }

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

// Update reads what has come since the last call. It then reads back until enough says so, or the records are older than since.
func (r *Reports) Update(since time.Time, enough func() bool) error {
	infos, err := r.client.Describe(r.topic)
	info := infos[r.topic]
	if err != nil || info.Partitions == 0 {
		return err
	}
	partition := reportsPartition(info)
	ends, err := r.client.EndsOf(r.topic, partition)
	if err != nil {
		return err
	}
	if end := ends[partition]; info.ID != r.topicID || partition != r.partition || end < r.high.Next {
		*r = *NewReports(r.client, r.topic, r.group)
		r.topicID, r.partition, r.low, r.high.Next, r.oldest = info.ID, partition, end, end, time.Now()
	}
	if err := r.client.Read(r.topic, partition, &r.high, ends[partition], r.take); err != nil {
		return err
	}
	for window := int64(firstWindow); r.low > 0 && !enough() && r.oldest.After(since) && r.bytes < mostRead; window *= 4 {
		if err := r.readBack(max(0, r.low-window)); err != nil {
			return err
		}
	}
	return nil
}

// readBack reads from an offset up to the part that has been read.
func (r *Reports) readBack(from int64) error {
	var times []time.Time
	err := r.client.Read(r.topic, r.partition, &statelog.Position{Next: from}, r.low, func(records []sarama.ConsumerMessage) error {
		for i := range min(len(records), witnesses-len(times)) {
			times = append(times, records[i].Timestamp)
		}
		return r.take(records)
	})
	if err != nil {
		return err
	}
	r.low = from
	if len(times) > 0 {
		r.oldest = slices.MaxFunc(times, time.Time.Compare)
	}
	return nil
}

// take passes over a report that it cannot read. Its member then shows as one that sends none.
func (r *Reports) take(records []sarama.ConsumerMessage) error {
	for i := range records {
		record := &records[i]
		r.bytes += len(record.Value)
		key, ok := format.ParseKey(record.Key)
		if !ok || key.Kind != format.ReportKind || r.group != "" && key.Group != r.group {
			continue
		}
		if report, err := format.Decode[steer.Report](record.Value); err == nil && record.Offset >= r.newest[report.MemberID].offset {
			r.newest[report.MemberID] = placedReport{report, record.Offset}
		}
	}
	return nil
}
