package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// settle is how long a pass has to connect and join, before a paced workload begins.
const settle = 1200 * time.Millisecond

// driver runs the passes, one at a time.
type driver struct {
	brokers      []string
	rounds       int
	shrink, grow int
	profiles     string
}

// resize applies -shrink and -grow. A larger backlog gets more time, since a pass that ends early would not reach it.
func (d driver) resize(w workload) workload {
	w.records = max(w.records*d.grow/d.shrink, 1)
	w.limit *= time.Duration(d.grow)
	return w
}

// measure gives each contender a pass per round, and each round another order.
func (d driver) measure(ctx context.Context, w workload) (_ results, err error) {
	w = d.resize(w)
	t, err := createTopic(ctx, d.brokers, w)
	if err != nil {
		return results{}, err
	}
	defer func() { err = errors.Join(err, t.delete()) }()
	if w.relays {
		if t.output, err = createTopic(ctx, d.brokers, w); err != nil {
			return results{}, err
		}
		defer func() { err = errors.Join(err, t.output.delete()) }()
	}
	if w.pace == 0 && w.perCall == 0 {
		if err := t.write(ctx); err != nil {
			return results{}, err
		}
	}

	r := results{workload: w, samples: make([][]sample, len(w.contenders))}
	for round := -1; round < d.rounds; round++ {
		for turn := range w.contenders {
			i := turn
			if round%2 != 0 {
				i = len(w.contenders) - 1 - turn
			}
			s, err := d.pass(ctx, t, w.contenders[i])
			if err != nil {
				return r, fmt.Errorf("%s: %w", w.contenders[i].name, err)
			}
			if round >= 0 {
				r.samples[i] = append(r.samples[i], s)
			} else if w.perCall == 0 && !w.relays {
				break // this pass only warms the broker's JIT and page cache; writing takes longer to warm
			}
		}
	}
	return r, nil
}

func (d driver) pass(ctx context.Context, t *topic, c contender) (s sample, err error) {
	o := order{Workload: t.workload.name, Contender: c.name, Brokers: d.brokers, Topic: t.name, Records: t.records, Limit: t.limit}
	if t.output != nil {
		o.Output = t.output.name
	}
	if d.profiles != "" {
		o.Profile = filepath.Join(d.profiles, strings.NewReplacer(", ", "-", ",", "", " ", "-").Replace(o.Workload+" "+c.name)+".prof")
	}
	encoded, err := json.Marshal(o)
	if err != nil {
		return s, err
	}
	self, err := os.Executable()
	if err != nil {
		return s, err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), passVariable+"="+string(encoded)), &out, os.Stderr
	if err := cmd.Start(); err != nil {
		return s, err
	}
	if t.pace > 0 {
		time.Sleep(settle)
		if err = t.write(ctx); err != nil {
			cancel()
		}
	}
	if err := errors.Join(err, cmd.Wait()); err != nil {
		return s, err
	}
	return s, json.Unmarshal(out.Bytes(), &s)
}
