package cli

import (
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/show"
)

// decode leaves a warning about the first entry that does not decode.
func (s *session) decode(e dlq.Entry) show.Entry {
	d := show.Decode(s.ctx, s.codec, e)
	if d.Failure != nil && !s.decodeFailed {
		s.decodeFailed = true
		s.warnings.Error("What does not decode is shown as raw bytes, first in entry "+string(e.ID), d.Failure, nil)
	}
	return d
}
