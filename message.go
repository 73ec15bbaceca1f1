package millrace

import (
	"context"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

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

// MessageInfo tells a handler where its message is from, and how often it has been tried.
type MessageInfo struct {
	Group, Topic string
	Partition    int32
	Offset       int64

	// Attempt counts from 1, as far as this process or the dead-letter entry knows. It starts again when the partition is claimed
	// anew. Each nack and each failure in the dead-letter middleware spends an attempt, except in an outage and after PauseFor.
	Attempt int

	// Replay says that the message is from the dead-letter queue, so its offset is an old one.
	Replay bool
}

// MessageInfoFromCtx describes a consumed message. For a batch handler, pass a message's context and not the batch's.
func MessageInfoFromCtx(ctx context.Context) (MessageInfo, bool) {
	delivery := deliver.ContextOf(ctx)
	if delivery == nil || delivery.Record == nil {
		return MessageInfo{}, false
	}
	record := delivery.Record
	return MessageInfo{
		Group: delivery.Origin.Group, Topic: record.Topic, Partition: record.Partition, Offset: record.Offset,
		Attempt: delivery.Attempt(), Replay: delivery.Replay != nil,
	}, true
}

// MessagePartitionFromCtx returns the partition of a consumed message, of an
// idle call, or of a batch that is formed per partition or by key.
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

// keyMetadata is the metadata entry in which SetKey keeps the key. The key is in base64, so that it survives
// an outbox that stores metadata as text.
const keyMetadata = "_millrace_key"

// SetKey gives the message's record a key, whatever the Marshaler does. The key
// is kept in reserved metadata, which the Publisher leaves out of the record. A
// nil key undoes the call; an empty one is a key.
func SetKey(msg *message.Message, key []byte) {
	if key == nil {
		delete(msg.Metadata, keyMetadata)
		return
	}
	if msg.Metadata == nil {
		msg.Metadata = message.Metadata{}
	}
	msg.Metadata[keyMetadata] = base64.StdEncoding.EncodeToString(key)
}

// takeKey returns the key from SetKey, if any, and the message without it. It does not change msg.
func takeKey(msg *message.Message) (*message.Message, sarama.Encoder, error) {
	encoded, ok := msg.Metadata[keyMetadata]
	if !ok {
		return msg, nil, nil
	}
	key, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return nil, nil, fmt.Errorf("metadata %s is reserved for SetKey: %w", keyMetadata, err)
	}

	bare := &message.Message{UUID: msg.UUID, Payload: msg.Payload, Metadata: make(message.Metadata, len(msg.Metadata)-1)}
	bare.SetContext(msg.Context())
	for name, value := range msg.Metadata {
		if name != keyMetadata {
			bare.Metadata[name] = value
		}
	}
	return bare, sarama.ByteEncoder(key), nil
}
