package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/terminal"
	"github.com/millrace/millrace/internal/input"
	"github.com/millrace/millrace/internal/show"
)

// largestPayload is above what brokers are set to take.
const largestPayload = 64 << 20

// writePayload writes only an entry's value. With decode it writes JSON, or fails.
func (s *session) writePayload(e dlq.Entry, decode bool) (err error) {
	payload := e.Record.Value
	if decode {
		decoded, err := s.valueAsJSON(e)
		if err != nil {
			return fmt.Errorf("--decode: %w", err)
		}
		payload = show.Entry{Entry: e, ValueJSON: decoded}.LongValue()
	}
	if terminal.IsTerminal(s.out) {
		_, err = fmt.Fprintln(s.out, show.Text(payload))
	} else {
		_, err = s.out.Write(payload)
	}
	return err
}

// valueAsJSON fails unless the Schema Registry can decode the entry's value.
func (s *session) valueAsJSON(e dlq.Entry) ([]byte, error) {
	if s.codec == nil {
		return nil, errors.New("there is no Schema Registry; give --schema-registry, or schema.registry.url in --command-config")
	}
	decoded, err := s.codec.ToJSON(s.ctx, e.Record, dlq.ValuePart)
	if err == nil && decoded == nil {
		err = fmt.Errorf("the value of entry %s names no schema", e.ID)
	}
	return decoded, err
}

// editFlags name a file with the value to run one entry with.
type editFlags struct{ raw, json string }

// edit returns the ProcessOptions.Edit that the flags ask for, or nil.
func (s *session) edit(files editFlags, p plan, c *caution) (func(dlq.Entry) (*sarama.ConsumerMessage, error), error) {
	flag, path, read := "--payload-file", files.raw, s.rawPayload
	if files.json != "" {
		flag, path, read = "--json-file", files.json, s.encodedPayload
	}
	switch n := len(p.ids) + len(p.unserved); {
	case path == "":
		return nil, nil
	case n > 1:
		return nil, fmt.Errorf("%s is for one entry, and %d match; give its ID", flag, n)
	case len(p.queued) > 0:
		return nil, fmt.Errorf("entry %s is already queued, and that request cannot be changed; wait for its outcome", p.queued[0])
	case n == 0:
		return nil, fmt.Errorf("%s is for one pending entry, and none matches", flag)
	case len(p.ids) == 0: // The caller says why the entry cannot run.
		return nil, nil
	}
	name, payload, err := s.readFile(path)
	switch {
	case err != nil || len(payload) > 0:
	case files.json != "":
		err = fmt.Errorf("%s is empty; 'millrace dlq show %s --payload --decode' writes the JSON to edit", name, p.ids[0])
	case !c.yes:
		err = fmt.Errorf("%s is empty; to send an empty payload, add --yes", name)
	}
	if err == nil {
		payload, err = read(p.sample[0], name, payload)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	if doubt := doubtEdit(p.sample[0].Record.Value, payload); doubt != "" {
		note(s.cmd, "warning: %s %s", name, doubt)
		c.unusual = terminal.IsTerminal(s.cmd.InOrStdin()) // A script that names one entry goes on without --yes.
	}
	return func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
		e.Record.Value = payload
		return e.Record, nil
	}, nil
}

// doubtEdit says what looks like a slip in a file that replaces a value, if anything does.
func doubtEdit(parked, edited []byte) string {
	switch {
	case len(edited) == 0: // That has needed --yes.
	case bytes.Equal(parked, edited):
		return "changes nothing in the payload. Is the edit saved?"
	case json.Valid(parked) && !json.Valid(edited):
		return "is not valid JSON, though the entry's payload is"
	case mayNameSchema(parked) && json.Valid(edited):
		return "is JSON, but the entry's payload seems to name a schema. If it does, use --json-file with --schema-registry"
	}
	return ""
}

// mayNameSchema reports whether a value begins as Confluent's wire format does: with a zero byte and an id of four.
func mayNameSchema(value []byte) bool { return len(value) > 5 && value[0] == 0 }

// rawPayload changes nothing in the file's bytes: only their reader knows what they mean.
func (s *session) rawPayload(e dlq.Entry, name string, payload []byte) ([]byte, error) {
	if json.Valid(payload) && !json.Valid(e.Record.Value) {
		if _, err := s.valueAsJSON(e); err == nil {
			return nil, fmt.Errorf("%s is JSON, and the consumer expects bytes in the entry's schema; give it as --json-file", name)
		}
	}
	for _, mark := range []string{"\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"} {
		if bytes.HasPrefix(payload, []byte(mark)) {
			note(s.cmd, "warning: %s begins with a byte order mark, which the handler will get too", name)
		}
	}
	return payload, nil
}

func (s *session) encodedPayload(e dlq.Entry, _ string, edited []byte) ([]byte, error) {
	if s.codec == nil {
		return s.valueAsJSON(e) // It says what is missing.
	}
	return s.codec.FromJSON(s.ctx, e.Record, dlq.ValuePart, edited)
}

// readFile takes "-" for standard input, and also returns what to call the file.
func (s *session) readFile(path string) (name string, content []byte, err error) {
	from := s.cmd.InOrStdin()
	if path == "-" {
		if path = "standard input"; terminal.IsTerminal(from) {
			note(s.cmd, "Type the payload, and then Ctrl-D.")
		}
	} else {
		file, err := os.Open(path)
		if err != nil {
			return path, nil, err
		}
		defer func() { _ = file.Close() }() // it was only read
		from = file
	}
	content, err = fromInput(s.ctx, func() ([]byte, error) { return input.ReadAtMost(from, path, largestPayload) })
	return path, content, err
}
