package member

import (
	"log"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// claimLogger records the claims and releases of partitions, of which only the log tells.
type claimLogger struct {
	watermill.LoggerAdapter
	fields  watermill.LogFields
	process history.Process
	group   workload.Group
	events  *history.Writer
}

func (l claimLogger) With(fields watermill.LogFields) watermill.LoggerAdapter {
	l.LoggerAdapter, l.fields = l.LoggerAdapter.With(fields), l.fields.Add(fields)
	return l
}

func (l claimLogger) Info(text string, fields watermill.LogFields) {
	var err error
	switch text {
	case "Claimed a partition":
		err = l.events.Add(history.History{Claims: l.turn(fields)})
	case "Released a partition":
		err = l.events.Add(history.History{Releases: l.turn(fields)})
	}
	if err != nil {
		log.Fatalf("cannot record %q: %v", text, err)
	}
	l.LoggerAdapter.Info(text, fields)
}

func (l claimLogger) turn(fields watermill.LogFields) []history.Turn {
	fields = l.fields.Add(fields)
	partition, hasPartition := fields["kafka_partition"].(int32)
	name, _ := fields["topic"].(string)
	topic, err := l.group.Index(name)
	if !hasPartition || err != nil {
		log.Fatalf("the log line of a claim names no partition of the group's topics: %v", fields)
	}
	return []history.Turn{{Process: l.process, Partition: workload.Number(topic, partition), At: history.Now()}}
}
