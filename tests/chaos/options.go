package main

import (
	"errors"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

const usage = "usage: chaos [flags], or chaos check DIR"

type options struct {
	seed         uint64
	short        bool
	transactions bool           // only the scenarios with transactions run
	commands     bool           // only the steered scenarios run
	control      bool           // those scenarios run with an ordinary Publisher
	expect       check.Rule     // the rule that the run must break; empty if it must break none
	only         *regexp.Regexp // nil for all
	kinds        []history.Kind // nil for all
	dir, script  string
}

func parseOptions(args []string) (o options, err error) {
	flags := flag.NewFlagSet("chaos", flag.ExitOnError)
	flags.Usage = func() {
		_, _ = fmt.Fprintln(flags.Output(), usage)
		flags.PrintDefaults()
	}
	flags.Uint64Var(&o.seed, "seed", 1, "decides the faults, and which messages fail")
	flags.BoolVar(&o.short, "short", false, "one round of faults, on half of the scenarios")
	flags.BoolVar(&o.transactions, "transactions", false, "run only the scenarios with transactions")
	flags.BoolVar(&o.commands, "commands", false, "run only the scenarios in which operators give commands")
	flags.BoolVar(&o.control, "control", false, "like -transactions, but the members have none, and use an ordinary Publisher")
	flags.StringVar((*string)(&o.expect), "expect", "", "succeed only if this `rule` is broken")
	flags.Func("only", "run the scenarios that match this `regexp`", func(pattern string) (err error) {
		o.only, err = regexp.Compile(pattern)
		return err
	})
	flags.Func("faults", fmt.Sprintf("inflict only these `kinds`, with commas between them, of %v", history.Kinds), func(list string) error {
		for name := range strings.SplitSeq(list, ",") {
			if !slices.Contains(history.Kinds, history.Kind(name)) {
				return fmt.Errorf("%q is not a kind of fault", name)
			}
			o.kinds = append(o.kinds, history.Kind(name))
		}
		return nil
	})
	flags.StringVar(&o.dir, "dir", "", "a new directory for the histories (default: a temporary one, kept only after a failure)")
	flags.StringVar(&o.script, "cluster", "tests/kafka/cluster.sh", "the script that started the cluster")
	if err = flags.Parse(args); err == nil && flags.NArg() > 0 {
		err = errors.New(usage)
	}
	o.transactions = o.transactions || o.control
	if err == nil && o.transactions && o.commands {
		err = errors.New("-commands goes with neither -transactions nor -control; it has scenarios with transactions of its own")
	}
	return o, err
}
