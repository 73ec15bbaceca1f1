package cli

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/console"
	"github.com/millrace/millrace/internal/input"
)

// largestPayload is above what brokers are set to take.
const largestPayload = 64 << 20

// payloadEdit changes nothing in the file's bytes: only their reader knows what they mean.
func (s *session) payloadEdit(path string, p plan, yes bool) (func(dlq.Entry) (*sarama.ConsumerMessage, error), error) {
	switch n := len(p.ids) + len(p.unserved); {
	case n > 1:
		return nil, fmt.Errorf("--payload-file is for one entry, and %d match; give its ID", n)
	case len(p.queued) > 0:
		return nil, fmt.Errorf("entry %s is already queued, and that request cannot be changed; wait for its outcome", p.queued[0])
	case n == 0:
		return nil, errors.New("--payload-file is for one pending entry, and none matches")
	}
	from := s.cmd.InOrStdin()
	if path == "-" {
		if path = "standard input"; console.IsTerminal(from) {
			note(s.cmd, "Type the payload, and then Ctrl-D.")
		}
	} else {
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("--payload-file: %w", err)
		}
		defer func() { _ = file.Close() }() // it was only read
		from = file
	}
	payload, err := fromInput(s.ctx, func() ([]byte, error) { return input.ReadAtMost(from, path, largestPayload) })
	if err != nil {
		return nil, fmt.Errorf("--payload-file: %w", err)
	}
	for _, mark := range []string{"\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"} {
		if bytes.HasPrefix(payload, []byte(mark)) {
			note(s.cmd, "warning: %s begins with a byte order mark, which the handler will get too", path)
		}
	}
	if len(payload) == 0 && !yes {
		return nil, fmt.Errorf("--payload-file: %s is empty; to send an empty payload, add --yes", path)
	}
	return func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
		e.Record.Value = payload
		return e.Record, nil
	}, nil
}
