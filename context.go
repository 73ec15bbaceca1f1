package millrace

import (
	"context"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	"github.com/millrace/millrace/internal/deliver"
)

// MessageRecordFromCtx returns the record of a consumed message, as it was
// fetched; or, for a replay, as it was parked or edited. Do not change it: a
// redelivery is built from it.
func MessageRecordFromCtx(ctx context.Context) (*sarama.ConsumerMessage, bool) {
	if delivery := deliver.ContextOf(ctx); delivery != nil && delivery.Record != nil {
		return delivery.Record, true
	}
	return nil, false
}

// MessagePartitionFromCtx returns the partition of a consumed message, of an
// idle call, or of a batch with PerPartition.
func MessagePartitionFromCtx(ctx context.Context) (int32, bool) {
	return kafka.MessagePartitionFromCtx(ctx)
}

// MessagePartitionOffsetFromCtx returns the offset of a consumed message.
func MessagePartitionOffsetFromCtx(ctx context.Context) (int64, bool) {
	return kafka.MessagePartitionOffsetFromCtx(ctx)
}

// MessageTimestampFromCtx returns the record timestamp of a consumed message.
func MessageTimestampFromCtx(ctx context.Context) (time.Time, bool) {
	return kafka.MessageTimestampFromCtx(ctx)
}

// MessageKeyFromCtx returns the record key of a consumed message, which may be nil.
func MessageKeyFromCtx(ctx context.Context) ([]byte, bool) {
	return kafka.MessageKeyFromCtx(ctx)
}
