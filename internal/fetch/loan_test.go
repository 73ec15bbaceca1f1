package fetch

import (
	"runtime"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
)

// responseOf has a partition for each codec, with one record of 100 kB.
func responseOf(codecs ...sarama.CompressionCodec) *sarama.FetchResponse {
	const size = 100_000
	memory, blocks := make([]byte, size*len(codecs)), map[int32]*sarama.FetchResponseBlock{}
	for i, codec := range codecs {
		batch := &sarama.RecordBatch{Codec: codec, Records: []*sarama.Record{{Value: memory[i*size:][:size]}}}
		blocks[int32(i)] = &sarama.FetchResponseBlock{RecordsSet: []*sarama.Records{{RecordBatch: batch}}}
	}
	return &sarama.FetchResponse{Blocks: map[string]map[int32]*sarama.FetchResponseBlock{"topic": blocks}}
}

func TestLoanThatIsNeverReturnedEndsWithItsResponse(t *testing.T) {
	var lender Lender
	lender.SetLimit(300_000)
	response := responseOf(sarama.CompressionNone, sarama.CompressionNone)
	loan := lender.Lend(response)
	kept := response.GetBlock("topic", 1).RecordsSet[0].RecordBatch.Records[0].Value
	runtime.GC()
	require.Nil(t, lender.Lend(responseOf(sarama.CompressionNone, sarama.CompressionNone)))
	runtime.KeepAlive(kept)

	require.Eventually(t, func() bool {
		runtime.GC()
		return loan.Over()
	}, time.Minute, time.Millisecond)
	require.NotNil(t, lender.Lend(responseOf(sarama.CompressionNone, sarama.CompressionNone)))
}

func TestResponseOfUnknownSizeIsNotLent(t *testing.T) {
	var lender Lender
	lender.SetLimit(1 << 30)
	require.Nil(t, lender.Lend(responseOf(sarama.CompressionZSTD, sarama.CompressionNone)))
}
