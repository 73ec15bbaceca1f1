package millrace

import (
	"encoding/base64"
	"fmt"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
)

// keyMetadata holds the key in base64, so that it survives an outbox that stores metadata as text.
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
