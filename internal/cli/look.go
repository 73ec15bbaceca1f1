package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/show"
)

// longSummary is the most rows that a summary has without pointing to causes.
const longSummary = 20

// noArguments is cobra.NoArgs, which would call a queue's name an unknown command.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes no argument such as %q; name the queue with --topic", cmd.Name(), args[0])
	}
	return nil
}

func summaryCommand(f *queueFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "summary",
		Short:   "Count the unresolved entries by group, handler and error",
		Example: "  millrace dlq summary\n  millrace dlq summary --since 1h --json",
		Args:    noArguments,
	}
	filters := addFilters(cmd)
	cmd.RunE = f.run(func(s *session, _ []string) error {
		query, err := filters.build(nil)
		if err != nil {
			return err
		}
		rows, err := reading(s, func() ([]dlq.SummaryRow, error) { return s.queue.Summary(s.ctx, query) })
		if len(rows) == 1 && rows[0].Group+rows[0].Handler+rows[0].Error == "" {
			defer s.warnOfTopic()
		}
		switch {
		case err != nil:
			return err
		case s.json:
			return writeJSON(s.out, convert(rows, newSummaryJSON))
		case len(rows) == 0:
			return s.nothing(query)
		case len(rows) > longSummary:
			defer note(cmd, "'millrace dlq causes' counts errors together that differ only in ids, numbers and the like.")
		}
		return writeSummary(s.out, rows)
	})
	return cmd
}

func previewCommand(f *queueFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "preview [ID...]",
		Aliases: []string{"list", "ls"},
		Short:   "List the unresolved entries, oldest first",
		Example: "  millrace dlq preview\n  millrace dlq preview --group billing --after 0-19\n  millrace dlq preview --limit 0 --json",
	}
	filters := addFilters(cmd)
	filters.addPaging(20, "the most to list; 0 for all")
	cmd.RunE = f.run(func(s *session, args []string) error {
		query, err := filters.build(args)
		if err != nil {
			return err
		}
		limit := query.Limit
		if limit > 0 && limit < math.MaxInt {
			query.Limit++ // to learn whether there are more
		}
		entries, err := reading(s, func() ([]dlq.Entry, error) { return s.queue.Preview(s.ctx, query) })
		if limit > 0 && len(entries) > limit {
			entries = entries[:limit]
			defer note(cmd, "There are more: go on with --after %s", entries[limit-1].ID)
		}
		defer s.doubtTopic(entries)
		switch {
		case err != nil:
			return err
		case s.json:
			return writeJSON(s.out, convert(convert(entries, s.decode), show.Entry.JSON))
		case len(entries) == 0:
			return s.nothing(query)
		}
		return s.writeEntries(s.out, entries)
	})
	return cmd
}

func showCommand(f *queueFlags) *cobra.Command {
	var payload, decode bool
	cmd := &cobra.Command{
		Use:     "show ID",
		Short:   "Show one entry whole",
		Example: "  millrace dlq show 0-42\n  millrace dlq show 0-42 --payload > order.json\n  millrace dlq show 0-42 --payload --decode --schema-registry http://localhost:8081",
		Args: func(_ *cobra.Command, args []string) error {
			if len(splitIDs(args)) != 1 {
				return errors.New("show takes one ID, such as 0-42; 'millrace dlq preview' lists them")
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&payload, "payload", false, "write only the record's value: byte for byte, but escaped on a terminal")
	cmd.Flags().BoolVar(&decode, "decode", false, "with --payload, write the value as JSON, by its schema in the Schema Registry")
	cmd.RunE = f.run(func(s *session, args []string) error {
		if decode && !payload {
			return errors.New("--decode goes with --payload; without that, show decodes whenever it has a --schema-registry")
		}
		if payload && s.json {
			return errors.New("give --payload or --json, not both")
		}
		ids := splitIDs(args)
		entries, err := reading(s, func() ([]dlq.Entry, error) { return s.queue.Preview(s.ctx, dlq.Query{IDs: ids}) })
		switch {
		case err != nil:
			return err
		case len(entries) == 0:
			return fmt.Errorf("entry %s is already resolved; 'millrace dlq history %[1]s' tells what was done", ids[0])
		case s.json:
			return writeJSON(s.out, s.decode(entries[0]).JSON())
		case !payload:
			if s.codec == nil && mayNameSchema(entries[0].Record.Value) {
				defer note(cmd, "If this payload is Avro or Protobuf, --schema-registry shows it as JSON.")
			}
			return writeEntry(s.out, s.decode(entries[0]))
		}
		return s.writePayload(entries[0], decode)
	})
	return cmd
}

func (s *session) nothing(query dlq.Query) error {
	defer s.adviseOnFilters(query)
	_, err := fmt.Fprintf(s.out, "No unresolved entry matches in %s. (A topic that does not exist looks the same.)\n", s.topic)
	return err
}

// adviseOnFilters tells why a query may have found nothing.
func (s *session) adviseOnFilters(query dlq.Query) {
	if s.json {
		return
	}
	if query.Contains+query.ErrorContains+query.Header != "" {
		note(s.cmd, "Searches mind upper and lower case.")
	}
	switch {
	case query.Contains == "":
	case s.codec == nil:
		note(s.cmd, "Avro and Protobuf are searched as JSON only with --schema-registry.")
	case strings.Contains(query.Contains, `": `):
		note(s.cmd, `Decoded payloads are searched without spaces: write "id":7, not "id": 7.`)
	}
}

// convert never returns nil, which JSON would write as null.
func convert[A, B any](all []A, one func(A) B) []B {
	converted := slices.Grow([]B{}, len(all))
	for _, a := range all {
		converted = append(converted, one(a))
	}
	return converted
}
