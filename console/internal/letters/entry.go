package letters

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/show"
)

// A page shows these many bytes of a value or an error, of a value that is not text, and of a key or a header; and these many headers and held entries. Downloads are whole.
const shownValue, shownBinary, shownHeader, shownHeaders, shownHeld = 128 << 10, 8 << 10, 2 << 10, 200, 10

var idShape = regexp.MustCompile(`^\d{1,9}-\d{1,18}$`)

// readRecord returns an entry without a Record if the queue does not hold it.
func readRecord(ctx context.Context, q *dlq.Queue, codec dlq.Codec, id dlq.ID) (show.Entry, error) {
	e, err := q.AsParked(ctx, id)
	switch {
	case errors.Is(err, dlq.ErrUnknownID):
		return show.Entry{}, nil
	case err != nil:
		return show.Entry{}, err
	}
	return show.Decode(ctx, codec, e), nil
}

// record returns the entry that the request names, as it was parked. Without an error, a nil Record means that it is still being read.
func (q *queue) record(r *web.Request) (show.Entry, error) {
	id := strings.TrimSpace(r.Param("id"))
	if !idShape.MatchString(id) {
		return show.Entry{}, web.NotFound("That is not an entry's ID, which looks like 0-42.")
	}
	switch reading := q.records.Get(r.Context(), dlq.ID(id)); {
	case !reading.Ready():
		return show.Entry{}, reading.Err
	case reading.Value.Record == nil:
		return show.Entry{}, web.NotFound("The queue has no entry " + id + ". It was never parked, or has been pruned; the queue's history may tell of it.")
	default:
		return reading.Value, nil
	}
}

func (q *queue) entryFrame(r *web.Request, verb string) web.Frame {
	frame := q.frame()
	frame.Title, frame.Trail = verb+" "+r.Param("id"), append(frame.Trail, web.Link{Text: q.name, URL: q.url("entries")})
	return frame
}

type entryView struct {
	show.Entry
	Queue   string
	Row     *row // is nil unless the entry is unresolved
	Newer   bool // says that it was parked after the index was read
	Held    []*row
	History []action
	Past    web.Source // is the history's

	Key         string
	Headers     [][2]string
	MoreHeaders int
	Payload     payload
}

func entryPage() handler {
	page := web.NewPage[entryView](templates, "entry.html", "shared.html")
	return func(r *web.Request, q *queue) error {
		frame := q.entryFrame(r, "Entry")
		q.index.Peek(struct{}{}) // The three readings then run side by side.
		q.history.Peek(struct{}{})
		e, err := q.record(r)
		if e.Record == nil {
			return q.unready(r, frame, web.Source{Err: err})
		}
		reading := q.index.Get(r.Context(), struct{}{})
		if frame.Source = reading.Source; !reading.Ready() {
			return q.unready(r, frame, reading.Source)
		}
		past := q.history.Get(r.Context(), struct{}{})
		frame.Waiting = past.Outdated
		v := entryView{Entry: e, Queue: q.name, Row: reading.Value.byID[e.ID], Newer: e.FailedAt.After(reading.At), History: historyOf(past.Value, e.ID), Past: past.Source}
		if v.Row != nil && v.Row.Replays > 0 {
			v.Error = v.Row.Error
		}
		v.Error = beginning(v.Error, shownValue)
		for _, row := range reading.Value.rows {
			if row.HeldBy == e.ID && len(v.Held) < shownHeld {
				v.Held = append(v.Held, row)
			}
		}
		if r.User.SeePayloads {
			v.showRecord()
		}
		return page.Render(r, frame, v)
	}
}

func (v *entryView) showRecord() {
	v.Key, v.Payload = shortBytes(v.Entry.Key()), payloadOf(v.Value())
	headers := v.Record.Headers
	v.MoreHeaders = max(0, len(headers)-shownHeaders)
	for _, h := range headers[:len(headers)-v.MoreHeaders] {
		v.Headers = append(v.Headers, [2]string{show.Line(beginning(h.Key, shownHeader)), shortBytes(h.Value)})
	}
}

func shortBytes(b []byte) string {
	switch {
	case b == nil:
		return "(none)"
	case len(b) == 0:
		return "(empty)"
	}
	return show.Line(beginning(b, shownHeader))
}

// payload is a value for people.
type payload struct {
	Text string
	Cut  bool
}

// payloadOf indents JSON, and makes a hex dump of bytes that are not text.
func payloadOf(value []byte) payload {
	var indented bytes.Buffer
	switch {
	case len(value) == 0:
		return payload{Text: shortBytes(value)}
	case !utf8.Valid(value):
		return payload{hex.Dump(value[:min(len(value), shownBinary)]), len(value) > shownBinary}
	case len(value) <= shownValue && bytes.Count(value, []byte("["))+bytes.Count(value, []byte("{")) < 2000 && // Indents grow with the square of the depth.
		json.Indent(&indented, value, "", "  ") == nil:
		value = indented.Bytes()
	}
	return payload{beginning(value, shownValue), len(value) > shownValue}
}
