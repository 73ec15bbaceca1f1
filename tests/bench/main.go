// Bench measures Millrace beside watermill-kafka, raw sarama and raw franz-go. See docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kfake"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	if encoded := os.Getenv(passVariable); encoded != "" {
		return servePass(ctx, encoded, out)
	}

	var d driver
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	brokers := flags.String("brokers", os.Getenv("MILLRACE_TEST_BROKERS"), "a cluster to create topics in, comma-separated; none: kfake")
	only := flags.String("only", "", "a regular expression for the workload/contender pairs to run")
	doc := flags.String("doc", "", "a Markdown page whose marked tables, and the chart beside it, are rewritten")
	flags.IntVar(&d.rounds, "rounds", 5, "passes of each contender")
	flags.IntVar(&d.shrink, "shrink", 1, "divides each workload's size")
	flags.IntVar(&d.grow, "grow", 1, "multiplies each workload's size and its time limit")
	flags.StringVar(&d.profiles, "profiles", "", "a directory for a CPU profile of each pair")
	flags.SetOutput(io.Discard) // main prints the error
	if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
		flags.SetOutput(out)
		flags.PrintDefaults()
		_, err = fmt.Fprintln(out, "The workloads:", workloadNames())
		return err
	} else if err != nil {
		return err
	}
	wanted, err := regexp.Compile(*only)
	switch {
	case err != nil:
		return fmt.Errorf("-only: %w", err)
	case d.rounds < 1 || d.shrink < 1 || d.grow < 1:
		return errors.New("-rounds, -shrink and -grow must be at least 1")
	case flags.NArg() > 0:
		return fmt.Errorf("%q is not a flag; choose workloads with -only", flags.Arg(0))
	}
	if *doc != "" {
		_, err = os.Stat(*doc)
	}
	if err == nil && d.profiles != "" {
		err = os.MkdirAll(d.profiles, 0o755)
	}
	if err != nil {
		return err
	}
	chosen := choose(wanted)
	if len(chosen) == 0 {
		return fmt.Errorf("-only %q matches nothing; a pair is named like \"empty/raw sarama\", and the workloads are %s", *only, workloadNames())
	}

	d.brokers = strings.FieldsFunc(*brokers, func(r rune) bool { return r == ',' || r == ' ' })
	if len(d.brokers) == 0 { // every pass has a process of its own, so this one is the broker's
		fake, err := kfake.NewCluster(kfake.NumBrokers(1))
		if err != nil {
			return err
		}
		defer fake.Close()
		d.brokers = fake.ListenAddrs()
	}

	var all []results
	for _, w := range chosen {
		r, err := d.measure(ctx, w)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		all = append(all, r)
		if _, err := fmt.Fprintf(out, "%s: %s\n\n%s\n", w.name, w.title, r.table()); err != nil {
			return err
		}
	}
	if *doc == "" {
		return nil
	}
	return rewrite(*doc, all)
}

func workloadNames() string {
	var names []string
	for _, w := range workloads() {
		names = append(names, w.name)
	}
	return strings.Join(names, ", ")
}

func choose(wanted *regexp.Regexp) (chosen []workload) {
	for _, w := range workloads() {
		w.contenders = slices.DeleteFunc(w.contenders, func(c contender) bool { return !wanted.MatchString(w.name + "/" + c.name) })
		if len(w.contenders) > 0 {
			chosen = append(chosen, w)
		}
	}
	return chosen
}
