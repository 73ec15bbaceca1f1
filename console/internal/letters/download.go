package letters

import (
	"bufio"
	"cmp"
	"net/http"
	"time"

	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/show"
)

// stalledAfter is how long an export waits for its reader, who otherwise could keep its slot for ever.
const stalledAfter = time.Minute

// downloadPayload sends an entry's value byte for byte.
func downloadPayload(r *web.Request, q *queue) error {
	if err := r.NeedPayloads(); err != nil {
		return err
	}
	e, err := q.record(r)
	if e.Record == nil {
		return q.unready(r, q.entryFrame(r, "Entry"), web.Source{Err: err})
	}
	r.Download(q.name + "-" + string(e.ID) + ".bin")
	_, _ = r.W.Write(e.Record.Value) // A browser that has left needs no file.
	return nil
}

// export sends the entries that a filter chooses, or the one that id names, as JSON Lines.
func (s *Section) export(r *web.Request, q *queue) error {
	f, err := readFilter(r)
	if err = cmp.Or(r.NeedPayloads(), err); err != nil {
		return err
	}
	query, _ := f.query() // readFilter has checked it.
	if id := r.Param("id"); id != "" {
		query.IDs = []dlq.ID{dlq.ID(id)}
	}
	select {
	case s.exports <- struct{}{}:
		defer func() { <-s.exports }()
	default:
		return web.Busy("Too many exports are under way. Try again once one has ended.")
	}

	out, begun, connection := bufio.NewWriter(r.W), false, http.NewResponseController(r.W)
	defer func() { _ = connection.SetWriteDeadline(time.Time{}) }()
	for e, err := range q.Entries(r.Context(), query) {
		if err != nil && !begun {
			return err
		}
		if err == nil {
			if cause, _ := e.Cause(); !f.admits(cause, e.State, e.HeldBy, origin{e.Group, e.Handler, e.Record.Topic}) {
				continue
			}
			if !begun {
				r.Download(q.name + ".jsonl")
			}
			begun = true
			_ = connection.SetWriteDeadline(time.Now().Add(stalledAfter)) // Not every ResponseWriter has deadlines.
			err = show.EncodeJSON(out, show.Decode(r.Context(), s.codec, e).JSON(), "")
		}
		if err != nil {
			panic(http.ErrAbortHandler) // The download then fails, where a short file would pass for a whole one.
		}
	}
	if !begun {
		return web.NotFound("No unresolved entry matches, so there is nothing to export.")
	}
	_ = out.Flush() // A browser that has left needs no file.
	return nil
}
