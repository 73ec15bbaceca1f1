package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
	"github.com/millrace/millrace/internal/input"
)

// takes checks the number of a group command's arguments, of which the first is the group.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least || len(args) > most:
			example, _, _ := strings.Cut(strings.TrimSpace(cmd.Example), "\n")
			return fmt.Errorf("%s takes%s, as in '%s'", cmd.Name(), strings.TrimPrefix(cmd.Use, cmd.Name()), example)
		case strings.TrimSpace(args[0]) == "":
			return errors.New("the group is empty; 'millrace group list' shows them")
		}
		return nil
	}
}

// parseScope reads GROUP [TOPIC[/PARTITION[,PARTITION]...]]. A colon, as in Kafka's tools, may stand for the
// slash. A part that is there but empty is an error, because an unset shell variable must not widen the scope.
func parseScope(args []string) (control.Scope, error) {
	scope := control.Scope{Group: args[0]}
	if len(args) == 1 {
		return scope, nil
	}
	topic, partitions, narrowed := strings.Cut(strings.Replace(args[1], ":", "/", 1), "/")
	switch scope.Topic = strings.TrimSpace(topic); {
	case scope.Topic == "":
		return scope, errors.New("the topic is empty; name one, or leave the argument out for the whole group")
	case strings.Contains(args[1], "@"):
		return scope, fmt.Errorf("%q names a record, which only skip takes; leave out the @ and the offset", args[1])
	case !narrowed:
		return scope, nil
	}
	var ok bool
	if scope.Partitions, ok = groupinfo.ParsePartitions(partitions); !ok {
		return scope, fmt.Errorf("the partition in %q is not a number; write %s/0, or %[2]s for all its partitions", args[1], scope.Topic)
	}
	return scope, nil
}

// parseRecord reads GROUP TOPIC/PARTITION@OFFSET.
func parseRecord(args []string) (control.Scope, int64, error) {
	partition, text, _ := strings.Cut(args[1], "@")
	scope, scopeErr := parseScope([]string{args[0], partition})
	offset, offsetErr := strconv.ParseUint(strings.TrimSpace(text), 10, 63)
	if scopeErr != nil || offsetErr != nil || len(scope.Partitions) != 1 {
		return scope, 0, fmt.Errorf("%q is not TOPIC/PARTITION@OFFSET, such as orders/3@1042; 'millrace group status %s' shows each partition's oldest record", args[1], shellWord(args[0]))
	}
	return scope, int64(offset), nil
}

// span is a flag's length of time, which may begin with days. It cannot be set to zero, which stands for a flag left out.
type span time.Duration

const day = 24 * time.Hour

func (s *span) Set(text string) error {
	length, err := input.Span(text)
	*s = span(length)
	return err
}

func (s *span) String() string {
	if *s == 0 {
		return ""
	}
	return time.Duration(*s).String()
}

func (*span) Type() string { return "duration" }
