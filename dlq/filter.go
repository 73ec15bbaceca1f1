package dlq

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/store"
)

// filter tests entries against the fields of a Query that describe one entry.
type filter struct {
	Query
	ctx   context.Context
	codec Codec // may be nil

	cause            causeID
	namer            causeNamer
	text, headerText []byte
	begun            time.Time

	untimed     int   // counts the entries that were left out only because their time of failure is unknown
	undecoded   int   // counts the keys and values that were searched as raw bytes, though they are of the codec's format
	decodeError error // is the first reason for that
}

func newFilter(ctx context.Context, q Query, codec Codec) (f *filter, err error) {
	f = &filter{Query: q, ctx: ctx, codec: codec, text: []byte(q.Contains), headerText: []byte(q.HeaderContains), begun: time.Now()}
	if q.Cause != "" {
		f.cause, err = parseCauseID(q.Cause)
	}
	return f, err
}

// matches makes the cheap tests first.
func (f *filter) matches(found *store.Found) bool {
	letter := &found.Letter
	inTime, known := f.inTime(letter)
	matches := (inTime || !known) &&
		(f.Group == "" || f.Group == letter.Group) &&
		(f.Topic == "" || f.Topic == letter.Record.Topic) &&
		(f.Handler == "" || f.Handler == letter.Handler) &&
		strings.Contains(lastError(letter, found.Status), f.ErrorContains) &&
		(f.Key == nil || letter.Record.Key != nil && bytes.Equal(f.Key, letter.Record.Key)) &&
		(f.Header == "" && f.HeaderContains == "" || hasHeader(&letter.Record, f.Header, f.headerText)) &&
		(f.Cause == "" || f.hasCause(found)) &&
		(f.Contains == "" || hasHeader(&letter.Record, "", f.text) || f.partContains(letter, KeyPart) || f.partContains(letter, ValuePart))
	if matches && !known {
		f.untimed++
	}
	return matches && known
}

// inTime applies Since and Until. A letter without a time of failure has failed between its record's timestamp and now.
func (f *filter) inTime(letter *format.Letter) (in, known bool) {
	from, to := letter.FailedAt, letter.FailedAt
	if !letter.System.Timed() {
		from, to = letter.Record.Timestamp, f.begun
	}
	if !f.Since.IsZero() && to.Before(f.Since) || !f.Until.IsZero() && !from.Before(f.Until) {
		return false, true
	}
	in = (f.Since.IsZero() || !from.Before(f.Since)) && (f.Until.IsZero() || to.Before(f.Until))
	return in, in
}

func (f *filter) hasCause(found *store.Found) bool {
	id, _ := f.namer.name(found.Letter.Group, found.Letter.Handler, lastError(&found.Letter, found.Status))
	return id == f.cause && !found.Status.Held
}

// hasHeader takes an empty name for any.
func hasHeader(record *sarama.ConsumerMessage, name string, text []byte) bool {
	return slices.ContainsFunc(record.Headers, func(h *sarama.RecordHeader) bool {
		return (name == "" || name == string(h.Key)) && bytes.Contains(h.Value, text)
	})
}

func (f *filter) partContains(letter *format.Letter, part Part) bool {
	content := part.Of(&letter.Record)
	if f.codec != nil {
		switch decoded, err := f.codec.ToJSON(f.ctx, &letter.Record, part); {
		case err != nil:
			f.undecoded, f.decodeError = f.undecoded+1, cmp.Or(f.decodeError, err)
		case decoded != nil:
			content = decoded
		}
	}
	return bytes.Contains(content, f.text)
}

// logDoubts says what the filter could not know.
func (f *filter) logDoubts(logger watermill.LoggerAdapter) {
	if f.untimed > 0 {
		logger.Error("The filter by time has left out entries that may belong", fmt.Errorf(
			"their writer, Kafka Connect or Streams, records no time of failure (entries left out: %d); choose those by another filter", f.untimed), nil)
	}
	if f.undecoded > 0 && f.ctx.Err() == nil {
		logger.Error("The search may have missed entries", fmt.Errorf(
			"what does not decode was searched as raw bytes (keys and values: %d): %w", f.undecoded, f.decodeError), nil)
	}
}
