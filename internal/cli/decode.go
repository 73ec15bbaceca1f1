package cli

import (
	"bytes"
	"cmp"
	"encoding/json"

	"github.com/millrace/millrace/dlq"
)

// decodedEntry is an entry with its key and value as the Schema Registry reads them.
type decodedEntry struct {
	dlq.Entry
	keyJSON, valueJSON []byte // each is nil if there is no registry, or the bytes are not of its format or do not decode
	failure            error  // says why they do not
}

// decode leaves a warning about the first entry that does not decode.
func (s *session) decode(e dlq.Entry) decodedEntry {
	d := decodedEntry{Entry: e}
	if s.codec == nil {
		return d
	}
	var ofKey, ofValue error
	d.keyJSON, ofKey = s.codec.ToJSON(s.ctx, e.Record, dlq.KeyPart)
	d.valueJSON, ofValue = s.codec.ToJSON(s.ctx, e.Record, dlq.ValuePart)
	if d.failure = cmp.Or(ofValue, ofKey); d.failure != nil && !s.decodeFailed {
		s.decodeFailed = true
		s.warnings.Error("What does not decode is shown as raw bytes, first in entry "+string(e.ID), d.failure, nil)
	}
	return d
}

// key returns what to show people.
func (d decodedEntry) key() []byte { return orRaw(d.keyJSON, d.Record.Key) }

// value returns what to show people on one line.
func (d decodedEntry) value() []byte { return orRaw(d.valueJSON, d.Record.Value) }

// longValue is value, with indents if it is decoded.
func (d decodedEntry) longValue() []byte {
	var indented bytes.Buffer
	if json.Indent(&indented, d.valueJSON, "", "  ") != nil {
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
