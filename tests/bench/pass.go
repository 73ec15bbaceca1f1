package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/tests/internal/cpu"
)

const (
	// passVariable holds an order, and makes the process a pass.
	passVariable = "MILLRACE_BENCH_PASS"
	// passTimeout ends a pass that is stuck, so long after its time limit.
	passTimeout = time.Minute
)

// order is what the driver asks of a pass.
type order struct {
	Workload, Contender string
	Brokers             []string
	Topic               string
	Output              string // the topic that a relay publishes to
	Records             int
	Limit               time.Duration
	Profile             string // a file, or empty
}

// sample is what a pass has measured, from its first message to its last. CPU and memory are those of the whole process.
type sample struct {
	Rate      float64 // messages a second
	Running   float64 // handlers asleep at once, on average
	P50, P99  float64 // in ms; 0 for a backlog
	CPU       float64 // µs per message
	Allocs    float64 // per message
	Megabytes float64 // the most that Go has taken from the system
}

// pass is one contender's run, in a process of its own.
type pass struct {
	workload
	order order
	tries []atomic.Int32 // by number

	began  atomic.Bool
	start  chan moment
	seen   atomic.Int64
	slept  atomic.Int64 // in ns
	done   chan struct{}
	finish func() // closes done

	mu        sync.Mutex
	latencies []time.Duration
}

type moment struct {
	at            time.Time
	cpu           time.Duration
	allocs, bytes uint64
}

// Inlined, its large frame would make the stack of every handler's goroutine grow.
//
//go:noinline
func now() moment {
	var memory runtime.MemStats
	at, used := time.Now(), cpu.Time()
	runtime.ReadMemStats(&memory)
	return moment{at, used, memory.Mallocs, memory.Sys}
}

// begin starts the clock, the first time.
func (p *pass) begin() {
	if !p.began.Load() && !p.began.Swap(true) {
		p.start <- now()
	}
}

func (p *pass) count(n int) {
	if p.seen.Add(int64(n)) >= int64(p.records) {
		p.finish()
	}
}

func (p *pass) note(latency time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latencies = append(p.latencies, latency)
}

func servePass(ctx context.Context, encoded string, out io.Writer) error {
	p := &pass{start: make(chan moment, 1), done: make(chan struct{})}
	p.finish = sync.OnceFunc(func() { close(p.done) })
	if err := json.Unmarshal([]byte(encoded), &p.order); err != nil {
		return err
	}
	for _, w := range workloads() {
		i := slices.IndexFunc(w.contenders, func(c contender) bool { return c.name == p.order.Contender })
		if w.name != p.order.Workload || i < 0 {
			continue
		}
		p.workload, p.records, p.limit = w, p.order.Records, p.order.Limit
		s, err := p.measure(ctx, w.contenders[i])
		if err != nil {
			return err
		}
		return json.NewEncoder(out).Encode(s)
	}
	return fmt.Errorf("there is no %s/%s", p.order.Workload, p.order.Contender)
}

// measure leaves the contender running: the process ends next.
func (p *pass) measure(ctx context.Context, c contender) (sample, error) {
	if p.handler.failOneIn > 0 {
		p.tries = make([]atomic.Int32, p.records)
	}
	if p.order.Profile != "" {
		file, err := os.Create(p.order.Profile)
		if err == nil {
			err = pprof.StartCPUProfile(file)
		}
		if err != nil {
			return sample{}, err
		}
		defer pprof.StopCPUProfile()
	}

	failed := make(chan error, 1)
	go func() {
		if err := c.run(ctx, p); err != nil {
			failed <- err
		}
	}()
	var (
		first moment
		done  <-chan struct{}
	)
	for stuck := time.After(p.limit + passTimeout); ; {
		select {
		case first = <-p.start:
			if done = p.done; p.perCall == 0 { // a publisher ends with a call
				time.AfterFunc(p.limit, p.finish)
			}
		case <-done:
			return p.since(first)
		case err := <-failed:
			return sample{}, err
		case <-stuck:
			return sample{}, fmt.Errorf("not over within %s", p.limit+passTimeout)
		}
	}
}

func (p *pass) since(first moment) (sample, error) {
	n, last := float64(p.seen.Load()), now()
	if n == 0 {
		return sample{}, errors.New("no message was finished in time")
	}
	s := sample{
		Rate:      n / last.at.Sub(first.at).Seconds(),
		Running:   float64(p.slept.Load()) / float64(last.at.Sub(first.at)),
		CPU:       (last.cpu - first.cpu).Seconds() * 1e6 / n,
		Allocs:    float64(last.allocs-first.allocs) / n,
		Megabytes: float64(last.bytes) / 1e6,
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if count := len(p.latencies); count > 0 {
		slices.Sort(p.latencies)
		s.P50, s.P99 = p.latencies[count/2].Seconds()*1000, p.latencies[count*99/100].Seconds()*1000
	}
	return s, nil
}
