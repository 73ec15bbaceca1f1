package dlq

import (
	"bytes"
	"context"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
)

// original is a message as it came. Every healthy message pays for one, so originals are pooled.
type original struct {
	ctx      context.Context
	uuid     string
	payload  []byte // the message's own payload, which is often its record's value
	bytes    []byte // a copy of the payload, since a handler may decrypt or decode in place
	metadata []string
}

// largestPooled keeps a rare large payload from staying in memory.
const largestPooled = 2 << 20

var originals = sync.Pool{New: func() any { return new(original) }}

func keep(msg *message.Message) *original {
	o := originals.Get().(*original)
	o.ctx, o.uuid, o.payload = msg.Context(), msg.UUID, msg.Payload
	o.bytes = append(o.bytes[:0], msg.Payload...)
	if len(msg.Metadata) > 0 {
		for key, value := range msg.Metadata {
			o.metadata = append(o.metadata, key, value)
		}
	}
	return o
}

func (o *original) restore(msg *message.Message) {
	if !bytes.Equal(o.payload, o.bytes) { // Unchanged bytes are not written, since other goroutines may be reading them.
		copy(o.payload, o.bytes)
	}
	msg.UUID, msg.Payload, msg.Metadata = o.uuid, o.payload, make(message.Metadata, len(o.metadata)/2)
	for i := 0; i < len(o.metadata); i += 2 {
		msg.Metadata[o.metadata[i]] = o.metadata[i+1]
	}
	msg.SetContext(o.ctx)
}

func (o *original) release() {
	if cap(o.bytes) <= largestPooled {
		clear(o.metadata)
		*o = original{bytes: o.bytes, metadata: o.metadata[:0]}
		originals.Put(o)
	}
}
