package cli

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/IBM/sarama"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/connect"
	"github.com/millrace/millrace/internal/cli/console"
)

// largestPayload is above what brokers are set to take.
const largestPayload = 64 << 20

// asFlags puts the library's errors in the command's words.
var asFlags = strings.NewReplacer("MaxFailures", "--max-failures", "invalid Rate", "invalid --rate", "invalid ToTopic", "invalid --to-topic")

func processCommand(f *queueFlags) *cobra.Command {
	var (
		o           dlq.ProcessOptions
		payloadFile string
	)
	cmd := &cobra.Command{
		Use:     "process [ID...]",
		Aliases: []string{"replay", "retry"},
		Short:   "Run entries again, in the consumer that failed",
		Long: `Run entries again, once each, in the consumer group that failed and no other.

It stores a request, which the consumer serves now or when it is back. An entry
that succeeds is resolved; one that fails stays, with its new error. Entries that
are already queued are passed over.`,
		Example: `  millrace dlq process --limit 1 --wait
  millrace dlq process --all --error timeout --rate 50 --max-failures 5
  millrace dlq process 0-42 --payload-file order.json --wait
  millrace dlq process --all --to-topic orders.retry --yes`,
	}
	selection, caution, flags := addSelection(cmd), addCaution(cmd), cmd.Flags()
	flags.BoolVar(&o.Wait, "wait", false, "wait until each replay has an outcome")
	flags.Float64Var(&o.Rate, "rate", 0, "the most entries a second")
	flags.IntVar(&o.MaxFailures, "max-failures", 0, "stop once this many have failed again; implies --wait")
	flags.StringVar(&o.ToTopic, "to-topic", "", "republish to this `topic` instead, for every group that reads it")
	flags.StringVar(&payloadFile, "payload-file", "", "run one entry with this `file`'s bytes as its value; - is standard input")

	cmd.RunE = f.run(func(s *session, args []string) error {
		for _, name := range []string{"to-topic", "payload-file"} {
			if flags.Changed(name) && flags.Lookup(name).Value.String() == "" {
				return fmt.Errorf("--%s is empty; give a value, or leave it out", name)
			}
		}
		p, err := s.plan(selection, args, o.ToTopic == "")
		if err == nil && payloadFile != "" {
			o.Edit, err = s.payloadEdit(payloadFile, p)
		}
		if err != nil {
			return err
		}
		action := "replay " + count(len(p.ids), "entry", "entries")
		if o.ToTopic != "" {
			action = fmt.Sprintf("republish %s to %s", count(len(p.ids), "entry", "entries"), console.Line(o.ToTopic))
		}
		ok, err := s.approve(caution, action, len(p.ids), p.sample)
		if ok && err == nil {
			err = s.process(p.ids, o)
		}
		if n := len(p.unserved); n > 0 {
			return errors.Join(err, fmt.Errorf("no consumer serves replays for %s, first %s: use --to-topic", count(n, "entry", "entries"), p.unserved[0]))
		}
		if len(p.ids) == 0 && o.ToTopic == "" {
			note(cmd, "Entries that are resolved or already queued are passed over.")
		}
		return err
	})
	return cmd
}

func (s *session) process(ids []dlq.ID, o dlq.ProcessOptions) error {
	waits := o.Wait || o.MaxFailures > 0 || o.ToTopic != ""
	label := "requesting"
	if waits {
		label = "processing"
	}
	bar := console.NewProgress(s.cmd.ErrOrStderr(), label, len(ids))
	o.OnProgress = func(r dlq.Result) {
		if !waits {
			r.Resolved += r.Queued
		}
		bar.Set(r.Resolved + r.Failed)
	}
	r, err := s.queue.Process(s.ctx, dlq.Query{IDs: ids}, o)
	bar.End()

	text := fmt.Sprintf("Of %s: %d resolved, %d failed again, %d queued.", count(r.Matched, "entry", "entries"), r.Resolved, r.Failed, r.Queued)
	if !waits {
		text = fmt.Sprintf("Queued %s for replay. 'millrace dlq summary' shows what is left.", count(r.Queued, "entry", "entries"))
	}
	if err != nil {
		err = errors.New(asFlags.Replace(err.Error()))
	} else if r.Failed > 0 {
		err = fmt.Errorf("%s failed again; 'millrace dlq preview' shows why", count(r.Failed, "entry", "entries"))
	}
	return s.report(r, text, err)
}

// payloadEdit changes nothing in the file's bytes: only their reader knows what they mean.
func (s *session) payloadEdit(path string, p plan) (func(dlq.Entry) (*sarama.ConsumerMessage, error), error) {
	switch n := len(p.ids) + len(p.unserved); {
	case n > 1:
		return nil, fmt.Errorf("--payload-file is for one entry, and %d match; give its ID", n)
	case n == 0:
		return nil, errors.New("--payload-file is for one entry, and none matches that is not resolved or already queued")
	}
	from := s.cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("--payload-file: %w", err)
		}
		defer func() { _ = file.Close() }() // it was only read
		from = file
	}
	payload, err := connect.ReadAtMost(from, path, largestPayload)
	if err != nil {
		return nil, fmt.Errorf("--payload-file: %w", err)
	}
	for _, mark := range []string{"\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"} {
		if bytes.HasPrefix(payload, []byte(mark)) {
			note(s.cmd, "warning: %s begins with a byte order mark, which the handler will get too", path)
		}
	}
	if len(payload) == 0 {
		note(s.cmd, "warning: %s is empty, and so will the payload be", path)
	}
	return func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
		e.Record.Value = payload
		return e.Record, nil
	}, nil
}
