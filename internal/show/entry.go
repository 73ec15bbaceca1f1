package show

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"

	"github.com/millrace/millrace/dlq"
)

// Entry is a dead letter with its key and value as a codec reads them.
type Entry struct {
	dlq.Entry
	KeyJSON, ValueJSON []byte // Each is nil if there is no codec, or the bytes are not of its format or do not decode.
	Failure            error  // Failure says why they do not decode.
}

// Decode takes a nil codec for none.
func Decode(ctx context.Context, codec dlq.Codec, e dlq.Entry) Entry {
	d := Entry{Entry: e}
	if codec != nil {
		var ofKey, ofValue error
		d.KeyJSON, ofKey = codec.ToJSON(ctx, e.Record, dlq.KeyPart)
		d.ValueJSON, ofValue = codec.ToJSON(ctx, e.Record, dlq.ValuePart)
		d.Failure = cmp.Or(ofValue, ofKey)
	}
	return d
}

// Key returns what to show people.
func (d Entry) Key() []byte { return orRaw(d.KeyJSON, d.Record.Key) }

// Value returns what to show people on one line.
func (d Entry) Value() []byte { return orRaw(d.ValueJSON, d.Record.Value) }

// LongValue is Value, with indents if it is decoded.
func (d Entry) LongValue() []byte {
	var indented bytes.Buffer
	if json.Indent(&indented, d.ValueJSON, "", "  ") != nil {
		return d.Record.Value
	}
	return append(indented.Bytes(), '\n')
}

func orRaw(decoded, raw []byte) []byte {
	if decoded == nil {
		return raw
	}
	return decoded
}
