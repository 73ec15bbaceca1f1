package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

var errViolations = errors.New("the histories break the rules")

// verdict has the totals of the scenarios without transactions, of those with, and of the steered ones of both kinds.
type verdict struct{ ordinary, transactional, steered totals }

// judge checks each scenario under dir and prints the result. A violation is an error.
func judge(out io.Writer, dir string) (v verdict, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return v, err
	}
	ordinary, transactional, steered := newTable(history.OrdinaryKinds), newTable(history.Kinds), newTable(history.SteeredKinds)
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		h, err := history.Load(filepath.Join(dir, entry.Name()))
		if err != nil {
			return v, err
		}
		t := ordinary
		switch {
		case h.Scenario.Steered:
			t = steered
		case h.Scenario.Transactional():
			t = transactional
		}
		t.add(h, check.History(h))
	}
	if ordinary.scenarios+transactional.scenarios+steered.scenarios == 0 {
		return v, fmt.Errorf("%s has no directory with a history", dir)
	}

	v = verdict{ordinary.totals, transactional.totals, steered.totals}
	if err := errors.Join(ordinary.print(out), transactional.print(out), steered.print(out)); err != nil {
		return v, err
	}
	if ordinary.violations+transactional.violations+steered.violations > 0 {
		return v, fmt.Errorf("%s: %w", dir, errViolations)
	}
	return v, nil
}
