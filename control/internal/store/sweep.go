package store

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/statelog"
)

// reportsLast is for how long the report of a group that has gone is kept. By default its commits last as long.
const reportsLast = 7 * 24 * time.Hour

var errEnough = errors.New("enough has been read")

// Sweep deletes the reports that nothing has replaced for reportsLast. It reads beyond the first records only if there are such.
func (w *Writer) Sweep(ctx context.Context) error {
	s := sweep{client: statelog.NewClient(ctx, w.config.Config), topic: w.config.Topic, before: time.Now().Add(-reportsLast)}
	defer s.client.Close()
	infos, err := s.client.Describe(s.topic)
	if err != nil || infos[s.topic].Partitions == 0 {
		return err
	}
	s.partition = reportsPartition(infos[s.topic])
	if s.client.Setting(s.topic, "cleanup.policy") == "delete" {
		return s.trim()
	}
	tombstones, err := s.tombstones()
	if err != nil || len(tombstones) == 0 {
		return err
	}
	return w.WriteReports(ctx, tombstones...)
}

// sweep is one search for the reports from before a time.
type sweep struct {
	client    *statelog.Client
	topic     string
	partition int32
	before    time.Time
}

// scan passes visit the records from the oldest on, for as long as it returns true, and up to mostRead. It reports whether it has come to the end.
func (s sweep) scan(visit func(record *sarama.ConsumerMessage, isReport bool) (more bool)) (whole bool, err error) {
	bytes := 0
	err = s.client.Follow(s.topic, s.partition, &statelog.Position{}, func(records []sarama.ConsumerMessage) error {
		for i := range records {
			record := &records[i]
			key, ok := format.ParseKey(record.Key)
			bytes += len(record.Key) + len(record.Value)
			if bytes > mostRead || !visit(record, ok && key.Kind == format.ReportKind) {
				return errEnough
			}
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return false, nil
	}
	return err == nil, err
}

// tombstones returns a record for each key whose last report is old.
func (s sweep) tombstones() (records []*sarama.ProducerMessage, err error) {
	stale := map[string]bool{}
	whole, err := s.scan(func(record *sarama.ConsumerMessage, isReport bool) bool {
		old := record.Timestamp.Before(s.before)
		delete(stale, string(record.Key))
		if isReport && old && record.Value != nil {
			stale[string(record.Key)] = true
		}
		return old || len(stale) > 0
	})
	if !whole {
		return nil, err
	}
	for key := range stale {
		records = append(records, &sarama.ProducerMessage{Key: sarama.StringEncoder(key)})
	}
	return records, nil
}

// trim is for a topic that is not compacted, where a tombstone would free nothing. It deletes
// only what it has seen to be old reports, since the topic may have been named by mistake.
func (s sweep) trim() error {
	var keepFrom int64
	_, err := s.scan(func(record *sarama.ConsumerMessage, isReport bool) bool {
		goes := isReport && record.Timestamp.Before(s.before)
		if goes {
			keepFrom = record.Offset + 1
		}
		return goes
	})
	if err != nil || keepFrom == 0 {
		return err
	}
	return s.client.Once(func(k *conn.Client) error {
		admin, err := conn.BorrowAdmin(k, s.topic)
		if err != nil {
			return err
		}
		return admin.DeleteRecords(s.topic, map[int32]int64{s.partition: keepFrom})
	})
}
