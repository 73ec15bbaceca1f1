package dlq

import (
	"crypto/rand"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/author"
	"github.com/millrace/millrace/internal/text"
)

// targetsPerRecord keeps a record of the history well below the size that a broker takes.
const targetsPerRecord = 250

// journal writes one call's records of the history.
type journal struct {
	call, by, reason string
	parts            int
}

// sign must come before record.
func (v *view) sign(by, reason string) error {
	by, err := author.Name(by, reason)
	v.journal = journal{call: rand.Text(), by: by, reason: reason}
	return err
}

// record stores that the call is about to act on some entries. It comes first, so that nothing is ever done without a trace.
func (v *view) record(how string, targets []format.Target) error {
	var actions []format.Action
	v.With(func(l *ledger.Ledger) {
		for i := range targets {
			t := &targets[i]
			status := l.Status(t.ID)
			t.Letter, t.Replays, t.Request, t.Error = l.Stamp(t.ID), status.Replays, l.Answered(t.ID), text.Cut(status.Error, format.MaxHistoryError)
		}
		for chunk := range slices.Chunk(targets, targetsPerRecord) {
			j := &v.journal
			j.parts++
			actions = append(actions, format.Action{
				ActionKey: format.ActionKey{Topic: l.Topic(), Call: j.call, Part: strconv.Itoa(j.parts)},
				At:        time.Now(), By: j.by, Reason: j.reason, How: how, Targets: chunk,
			})
		}
	})
	return v.queue.writer.Record(v.ctx, actions)
}
