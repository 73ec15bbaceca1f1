package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/input"
)

// queryFlags select entries.
type queryFlags struct {
	cmd                       *cobra.Command
	query                     dlq.Query
	key, header, since, until string
}

func addFilters(cmd *cobra.Command) *queryFlags {
	q, flags := &queryFlags{cmd: cmd}, cmd.Flags()
	flags.StringVar(&q.query.Cause, "cause", "", "only entries of the cause with this `ID`, from 'millrace dlq causes'")
	flags.StringVar(&q.query.Contains, "contains", "", "only entries whose key, payload or headers contain this `text`")
	flags.StringVar(&q.header, "header", "", "only entries with this header: `name`, or name=text for one that contains the text")
	flags.StringVar(&q.query.Group, "group", "", "only entries of this consumer group")
	flags.StringVar(&q.query.Topic, "source-topic", "", "only entries that came from this topic")
	flags.StringVar(&q.query.Handler, "handler", "", "only entries of this Router handler")
	flags.StringVar(&q.query.ErrorContains, "error", "", "only entries whose error contains this `text`")
	flags.StringVar(&q.key, "key", "", "only entries with this record key")
	flags.StringVar(&q.since, "since", "", "only entries parked at this `time` or later: 90m or 2d ago, 2026-03-01 or 2026-03-01T12:00 in UTC, or RFC 3339")
	flags.StringVar(&q.until, "until", "", "only entries parked before this `time`")
	return q
}

func (q *queryFlags) addPaging(limit int, limitUsage string) {
	flags := q.cmd.Flags()
	flags.IntVar(&q.query.Limit, "limit", limit, limitUsage)
	flags.IntVar(&q.query.Skip, "skip", 0, "leave out this many first")
	flags.StringVar((*string)(&q.query.After), "after", "", "begin behind this `ID`")
}

// build takes IDs as arguments, or in lists with commas.
func (q *queryFlags) build(args []string) (query dlq.Query, err error) {
	query = q.query
	// An unset shell variable must not widen what is ignored.
	if err := refuseEmpty(q.cmd, "cause", "contains", "header", "group", "source-topic", "handler", "error", "since", "until", "after"); err != nil {
		return query, err
	}
	if query.IDs = splitIDs(args); len(args) > 0 && len(query.IDs) == 0 {
		return query, errors.New("the ID is empty")
	}
	var withText bool
	if query.Header, query.HeaderContains, withText = strings.Cut(q.header, "="); withText && (query.Header == "" || query.HeaderContains == "") {
		return query, fmt.Errorf("--header %q has an empty side; give name=text, or only the name", q.header)
	}
	if q.cmd.Flags().Changed("key") {
		query.Key = append([]byte{}, q.key...)
	}
	if query.Since, err = input.Time("--since", q.since); err == nil {
		query.Until, err = input.Time("--until", q.until)
	}
	return query, cmp.Or(err, check.NotNegative("--limit", query.Limit), check.NotNegative("--skip", query.Skip))
}

func splitIDs(args []string) (ids []dlq.ID) {
	for id := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(args, " "), ",", " ")) {
		ids = append(ids, dlq.ID(id))
	}
	return ids
}
