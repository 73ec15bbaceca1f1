package letters

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/console/internal/actions"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/show"
)

// largestTyped is the most bytes that are offered in a text box.
const largestTyped = 1 << 20

type editView struct {
	show.Entry
	Queue    string
	Text     string
	Typeable bool
}

// typeable returns a value as a text box holds it, unless a page or a browser would change some of its bytes.
func typeable(e show.Entry) (string, bool) {
	text := string(e.LongValue())
	return text, len(text) <= largestTyped && show.Text(text) == text
}

func editPage() handler {
	page := web.NewPage[editView](templates, "edit.html")
	return func(r *web.Request, q *queue) error {
		if !r.User.Act || !r.User.SeePayloads {
			return web.Forbidden("Editing needs a console that allows changes, and the rights to act and to see payloads.")
		}
		frame := q.entryFrame(r, "Edit entry")
		e, err := q.record(r)
		if frame.Refresh = 0; e.Record == nil {
			return q.unready(r, frame, web.Source{Err: err})
		}
		v := editView{Entry: e, Queue: q.name}
		v.Text, v.Typeable = typeable(e)
		return page.Render(r, frame, v)
	}
}

// proposeEdit replays an entry with another value, or republishes it so if no consumer serves its replays.
func (s *Section) proposeEdit(r *web.Request, q *queue) error {
	if err := r.NeedPayloads(); err != nil {
		return err
	}
	e, err := q.record(r)
	if e.Record == nil {
		return cmp.Or[error](err, web.Busy("The entry is still being read, so nothing was done. Go back, and try again in a moment."))
	}
	p, err := newPlan(r, q)
	if err != nil {
		return err
	}
	value, shown, err := s.editedValue(r, e)
	if err != nil {
		return err
	}
	if bytes.Equal(value, e.Record.Value) {
		return web.Invalid("The value is the same as the parked one. To run the entry as it is, choose Replay on its page.")
	}
	change := func(now dlq.Entry) (*sarama.ConsumerMessage, error) {
		if !bytes.Equal(now.Record.Value, e.Record.Value) {
			return nil, errors.New("it is no longer the record that was edited")
		}
		now.Record.Value = value
		return now.Record, nil
	}
	way := p.republish
	if e.Replayable {
		way = p.replay
	}
	if err := way(r, change); err != nil {
		return err
	}
	if json.Valid(e.Value()) && !json.Valid(shown) && e.ValueJSON == nil {
		p.Warnings = append(p.Warnings, "The parked value is JSON, and the new one is not.")
	}
	p.Title += ", edited"
	p.Facts = append(p.Facts, fmt.Sprintf("It runs with the new value, of %s. The edit is for this run only: the entry keeps the parked value.", web.Count(len(value), "byte", "bytes")))
	p.Texts = []actions.Text{{Heading: "New value", Body: payloadOf(shown).Text}, {Heading: "Parked value", Body: payloadOf(e.Value()).Text}}
	return s.desk.Propose(r, p.Proposal)
}

// editedValue returns the bytes to send, and what to show of them. A file goes before the text box, and is taken byte for byte.
func (s *Section) editedValue(r *web.Request, e show.Entry) (value, shown []byte, err error) {
	if file, _, err := r.FormFile("file"); err == nil {
		defer func() { _ = file.Close() }() // It was only read.
		if value, err = io.ReadAll(file); err == nil && e.ValueJSON != nil && json.Valid(value) && !json.Valid(e.Record.Value) {
			err = web.Invalid("The file is JSON, and the consumer expects bytes in the entry's schema. Paste the JSON into the text box, which encodes it.")
		}
		return value, value, err
	}
	if _, ok := typeable(e); !ok || !r.PostForm.Has("value") {
		return nil, nil, web.Invalid("Choose a file with the new value.")
	}
	shown = []byte(strings.ReplaceAll(r.PostForm.Get("value"), "\r\n", "\n")) // A browser sends each newline of a text box so.
	if e.ValueJSON == nil {
		return shown, shown, nil
	}
	if value, err = s.codec.FromJSON(r.Context(), e.Record, dlq.ValuePart, shown); err != nil {
		return nil, nil, web.Invalid("The edit does not fit the entry's schema: %v.", err)
	}
	return value, shown, nil
}
