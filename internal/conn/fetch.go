package conn

import (
	"reflect"

	"github.com/IBM/sarama"
)

// NewFetchRequest returns an empty request in the newest version that config allows, up to newest. sarama chooses a version only inside its own consumer.
func NewFetchRequest(config *sarama.Config, newest int16) *sarama.FetchRequest {
	request := &sarama.FetchRequest{Isolation: config.Consumer.IsolationLevel, SessionEpoch: -1, RackID: config.RackID}
	for _, v := range []struct {
		since   sarama.KafkaVersion
		version int16
	}{
		{sarama.V0_9_0_0, 1}, {sarama.V0_10_0_0, 2},
		{sarama.V0_10_1_0, 3}, // the first batch comes whole, whatever its size
		{sarama.V0_11_0_0, 5}, // headers and transactions
		{sarama.V2_0_0_0, 8},  // a throttled request is answered at once
		{sarama.V2_1_0_0, 10}, // zstd, and leader epochs
		{sarama.V2_3_0_0, 11}, // reading from a follower
	} {
		if config.Version.IsAtLeast(v.since) && v.version <= newest {
			request.Version = v.version
		}
	}
	return request
}

// Compaction leaves batches with no records. sarama drops them from the block,
// and notes where they end in a private field.
var lastBatchEnd, seesEmptyBatches = func() (reflect.StructField, bool) {
	field, ok := reflect.TypeFor[sarama.FetchResponseBlock]().FieldByName("recordsNextOffset")
	return field, ok && field.Type == reflect.TypeFor[*int64]()
}()

// SeesEmptyBatches reports whether AfterEmptyBatches can tell a block of empty batches from one with no batch, in this version of sarama.
func SeesEmptyBatches() bool { return seesEmptyBatches }

// AfterEmptyBatches returns the offset after a block of empty batches alone, or 0.
func AfterEmptyBatches(block *sarama.FetchResponseBlock) int64 {
	if !seesEmptyBatches || len(block.RecordsSet) > 0 || block.Partial {
		return 0
	}
	end := reflect.ValueOf(block).Elem().FieldByIndex(lastBatchEnd.Index)
	if end.IsNil() {
		return 0
	}
	return end.Elem().Int()
}
