package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
)

func run(ctx context.Context, o options) error {
	waves := o.waves()
	if len(waves) == 0 {
		return errors.New("no scenario fits the flags; they are named like key-per-topic-cooperative and txn-returned-unordered-cooperative")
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
	if err := o.conclude(judge(os.Stdout, dir)); err != nil || o.dir != "" {
		return err
	}
	return os.RemoveAll(dir)
}

// conclude takes what judge has returned, and returns nil if the run has shown what it was to show.
func (o options) conclude(v verdict, err error) error {
	switch {
	case o.expect == "" && err == nil:
		return o.enough(v)
	case o.expect == "", err != nil && !errors.Is(err, errViolations):
		return err
	case v.ordinary.broken[o.expect]+v.transactional.broken[o.expect]+v.steered.broken[o.expect] == 0:
		return fmt.Errorf("the run was to break the rule %q, and has not", o.expect)
	}
	log.Printf("the run has broken the rule %q, as it must", o.expect)
	return nil
}
