package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/drive"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// What a full run must reach, in all.
const (
	leastMessages = 1_000_000
	leastFaults   = 200
)

// shortMessages is the least for each scenario of a short run.
const shortMessages = 18_500

const usage = "usage: chaos [flags], or chaos check DIR"

type options struct {
	seed        uint64
	short       bool
	only        *regexp.Regexp // nil for all
	kinds       []history.Kind // nil for all
	dir, script string
}

func parseOptions(args []string) (o options, err error) {
	flags := flag.NewFlagSet("chaos", flag.ExitOnError)
	flags.Usage = func() {
		_, _ = fmt.Fprintln(flags.Output(), usage)
		flags.PrintDefaults()
	}
	flags.Uint64Var(&o.seed, "seed", 1, "decides the faults, and which messages fail")
	flags.BoolVar(&o.short, "short", false, "one round of faults, on half of the scenarios")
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
	return o, err
}

// waves returns what to run, one after another.
func (o options) waves() (waves []drive.Wave) {
	halves := workload.Scenarios(o.seed)
	all := slices.Concat(halves[:]...)
	wave := drive.Wave{Seed: o.seed, Rounds: 2, Kinds: history.Kinds, Messages: (leastMessages + len(all) - 1) / len(all)}
	if o.short {
		wave.Rounds, wave.Messages = 1, shortMessages
	}
	if o.kinds != nil {
		wave.Kinds = o.kinds
	}
	switch {
	case o.only != nil:
		all = slices.DeleteFunc(all, func(s workload.Scenario) bool { return !o.only.MatchString(s.Name) })
	case o.short:
		all = halves[0]
	}
	if !slices.ContainsFunc(wave.Kinds, func(kind history.Kind) bool { return !kind.Flow() }) {
		all = slices.DeleteFunc(all, func(s workload.Scenario) bool { return !s.Flow }) // nothing would happen to them
	}
	for wave.Scenarios = range slices.Chunk(all, len(halves[0])) {
		waves = append(waves, wave)
	}
	return waves
}

func run(ctx context.Context, o options) error {
	waves := o.waves()
	if len(waves) == 0 {
		return fmt.Errorf("no scenario matches %q; they are named like unordered-eager and key-per-topic-cooperative", o.only)
	}
	kafka, err := cluster.Open(ctx, o.script)
	if err != nil {
		return err
	}
	defer kafka.Close()
	dir := o.dir
	if dir == "" {
		dir, err = os.MkdirTemp("", "millrace-chaos-")
	} else {
		err = os.Mkdir(dir, 0o755)
	}
	if err != nil {
		return err
	}

	log.Printf("seed %d; histories and logs are in %s", o.seed, dir)
	for _, wave := range waves {
		wave.Cluster, wave.Dir = kafka, dir
		if err := wave.Run(ctx); err != nil {
			return err
		}
	}
	total, err := judge(os.Stdout, dir)
	switch {
	case err != nil:
		return err
	case !o.short && o.only == nil && o.kinds == nil && (total.messages < leastMessages || total.faults < leastFaults):
		return fmt.Errorf("a full run needs %d messages and %d faults", leastMessages, leastFaults)
	case o.dir == "":
		return os.RemoveAll(dir)
	}
	return nil
}
