package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// Cut removes a partition's last records from the disk of a node that is down, and returns them.
// It removes whole batches, until it has count records or only one batch is left.
func (c *Cluster) Cut(ctx context.Context, node int, group workload.Group, topic int, partition int32, count int) ([]history.Record, error) {
	data, err := c.command(ctx, "data", strconv.Itoa(node))
	if err != nil {
		return nil, err
	}
	// A partition of this test is far smaller than a segment.
	path := filepath.Join(data, fmt.Sprintf("%s-%d", group.Topics[topic], partition), fmt.Sprintf("%020d.log", 0))
	segment, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var lost []history.Record
	starts := batchStarts(segment)
	last := len(starts) - 1
	for ; last > 1 && len(lost) < count; last-- {
		records, err := decodeBatch(workload.Number(topic, partition), segment[starts[last-1]:starts[last]])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		lost = slices.Concat(records, lost)
	}
	if len(lost) == 0 {
		return nil, fmt.Errorf("%s is too short to be cut", path)
	}
	return lost, os.Truncate(path, int64(starts[last]))
}

// batchStarts returns the position of each whole batch in a segment, and then the end of the last.
func batchStarts(segment []byte) []int {
	const offsetBytes, headBytes = 8, 12 // a batch begins with its offset, and the length of the rest
	starts := []int{0}
	for at := 0; at+headBytes <= len(segment); {
		at += headBytes + int(binary.BigEndian.Uint32(segment[at+offsetBytes:]))
		if at <= len(segment) {
			starts = append(starts, at)
		}
	}
	return starts
}

func decodeBatch(number int32, raw []byte) (records []history.Record, err error) {
	var batch kmsg.RecordBatch
	if err := batch.ReadFrom(raw); err != nil {
		return nil, err
	}
	const codecBits = 0b111
	if batch.Attributes&codecBits != 0 {
		return nil, errors.New("a batch is compressed")
	}
	for rest := batch.Records; len(rest) > 0; {
		var record kmsg.Record
		if err := record.ReadFrom(rest); err != nil {
			return nil, err
		}
		id, err := workload.ParseID(record.Value)
		if err != nil {
			return nil, err
		}
		place := history.Place{Partition: number, Offset: batch.FirstOffset + int64(record.OffsetDelta)}
		records = append(records, history.Record{Place: place, ID: id, Key: string(record.Key)})
		length, lengthBytes := binary.Varint(rest)
		rest = rest[lengthBytes+int(length):]
	}
	return records, nil
}
