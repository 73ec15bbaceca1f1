package show

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/millrace/millrace/dlq"
)

// EntryJSON is an entry for scripts, which depend on these fields: add to them, and change none.
type EntryJSON struct {
	ID         dlq.ID     `json:"id"`
	State      dlq.State  `json:"state"`
	Topic      string     `json:"topic"`
	Partition  int32      `json:"partition"`
	Offset     int64      `json:"offset"`
	Timestamp  time.Time  `json:"timestamp,omitzero"`
	Group      string     `json:"group"`
	Handler    string     `json:"handler"`
	Error      string     `json:"error"`
	Cause      string     `json:"cause,omitempty"`
	Attempts   int        `json:"attempts"`
	Replays    int        `json:"replays"`
	FailedAt   *time.Time `json:"failed_at"`
	Replayable bool       `json:"replayable"`
	Edited     bool       `json:"edited"`
	HeldBy     dlq.ID     `json:"held_by,omitempty"`
	DueAt      time.Time  `json:"due_at,omitzero"`
	pairJSON
	KeyJSON     json.RawMessage `json:"key_json,omitempty"`
	ValueJSON   json.RawMessage `json:"value_json,omitempty"`
	DecodeError string          `json:"decode_error,omitempty"`
	Headers     []pairJSON      `json:"headers"`
}

// pairJSON always has the bytes in base64, and also as text if they are UTF-8.
type pairJSON struct {
	Key         *string `json:"key"`
	KeyBase64   []byte  `json:"key_base64"`
	Value       *string `json:"value"`
	ValueBase64 []byte  `json:"value_base64"`
}

func newPairJSON(key, value []byte) pairJSON {
	return pairJSON{AsText(key), key, AsText(value), value}
}

// AsText returns nil for a null, and for bytes that are not UTF-8.
func AsText(b []byte) *string {
	if b == nil || !utf8.Valid(b) {
		return nil
	}
	return new(string(b))
}

// JSON returns the entry for scripts.
func (e Entry) JSON() EntryJSON {
	record, failure := e.Record, ""
	if e.Failure != nil {
		failure = e.Failure.Error()
	}
	cause, _ := e.Cause()
	headers := make([]pairJSON, len(record.Headers))
	for i, h := range record.Headers {
		headers[i] = newPairJSON(h.Key, h.Value)
	}
	return EntryJSON{
		ID: e.ID, State: e.State, Topic: record.Topic, Partition: record.Partition, Offset: record.Offset, Timestamp: InRange(record.Timestamp),
		Group: e.Group, Handler: e.Handler, Error: e.Error, Attempts: e.Attempts, Replays: e.Replays, FailedAt: TimeOrNull(e.FailedAt), Replayable: e.Replayable,
		Edited: e.Edited, HeldBy: e.HeldBy, DueAt: InRange(e.DueAt), pairJSON: newPairJSON(record.Key, record.Value),
		Cause: cause, KeyJSON: e.KeyJSON, ValueJSON: e.ValueJSON, DecodeError: failure,
		Headers: headers,
	}
}

// TimeOrNull is InRange, with nil for a time that is zero or dropped.
func TimeOrNull(t time.Time) *time.Time {
	if t = InRange(t); t.IsZero() {
		return nil
	}
	return &t
}

// InRange drops a time that JSON cannot hold, such as a producer's microseconds taken for milliseconds.
func InRange(t time.Time) time.Time {
	if t = t.UTC(); t.Year() < 0 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}

// EncodeJSON writes one line if indent is empty. It also escapes the control characters
// that encoding/json lets through, since its output may reach a terminal.
func EncodeJSON[T any](out io.Writer, value T, indent string) error {
	var plain bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	safe := make([]byte, 0, plain.Len())
	for _, r := range plain.String() {
		if unicode.IsGraphic(r) || r == '\n' {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	_, err := out.Write(safe)
	return err
}
