package tests

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// benchStyle is a model behind a Router, or a batch handler.
type benchStyle struct {
	name    string
	model   millrace.ConsumerModel
	batches bool
}

var benchStyles = []benchStyle{
	{"Default", millrace.Default, false},
	{"PartitionConcurrent", millrace.PartitionConcurrent, false},
	{"Batch", millrace.Batch, false},
	{"KeyConcurrent", millrace.KeyConcurrent, false},
	{"Unordered", millrace.Unordered, false},
	{"BatchHandler", millrace.Batch, true},
}

// start runs a handler, behind the dead-letter middleware unless q is nil. Only a batch handler gets several messages a call.
func (s benchStyle) start(tp *topic, config millrace.SubscriberConfig, q *queue, handle func(...*message.Message) error) (sub *millrace.Subscriber, stop func()) {
	one := func(msg *message.Message) error { return handle(msg) }
	many := millrace.BatchHandlerFunc(func(_ context.Context, msgs []*message.Message) error { return handle(msgs...) })
	var middleware []message.HandlerMiddleware
	if q != nil {
		config.DeadLetters, many, middleware = q.Queue, q.BatchMiddleware(many), append(middleware, q.Middleware)
	}
	sub, err := millrace.NewSubscriber(config, nil)
	require.NoError(tp.t, err)
	router := runRouter(tp.t, func(router *message.Router) {
		if s.batches {
			millrace.AddBatchHandler(router, "bench", tp.name, sub, many)
		} else {
			router.AddConsumerHandler("bench", tp.name, sub, one).AddMiddleware(middleware...)
		}
	})
	return sub, func() { require.NoError(tp.t, errors.Join(router.Close(), sub.Close())) }
}

// speed returns the messages a second from the first call on, until n are done or the time is up.
func (s benchStyle) speed(tp *topic, config millrace.SubscriberConfig, work time.Duration, n int, atMost time.Duration) float64 {
	runtime.GC()
	var count atomic.Int64
	began, all := make(chan time.Time, 1), make(chan struct{})
	begin, finish := sync.OnceFunc(func() { began <- time.Now() }), sync.OnceFunc(func() { close(all) })
	_, stop := s.start(tp, config, nil, func(msgs ...*message.Message) error {
		begin()
		time.Sleep(work)
		if count.Add(int64(len(msgs))) >= int64(n) {
			finish()
		}
		return nil
	})
	defer stop()
	first := await(tp.t, "the first message arrives", began)
	select {
	case <-all:
	case <-time.After(atMost):
	}
	return float64(count.Load()) / time.Since(first).Seconds()
}

// keyedBacklog returns a topic of 8 partitions with n records, whose keys differ within a partition.
func keyedBacklog(b *testing.B, n int) *topic {
	tp := newTopic(b, 8)
	tp.publishKeyed(n/8, strconv.Itoa)
	return tp
}

// breakerOnOverOff reports a speed with a default Breaker over that without. The two take turns at going first.
func breakerOnOverOff(b *testing.B, speed func(*millrace.BreakerConfig) float64) {
	onFirst := false
	medians(b, func() map[string]float64 {
		var on, off float64
		if onFirst {
			on, off = speed(&millrace.BreakerConfig{}), speed(nil)
		} else {
			off, on = speed(nil), speed(&millrace.BreakerConfig{})
		}
		onFirst = !onFirst
		return map[string]float64{"x-off": on / off, "msg/s": on}
	})
}

// BenchmarkMaxRate is the rate achieved over the rate set. It is timed from one call to another,
// and leaves out the first second at 50 a second, or the first tenth at 20,000.
func BenchmarkMaxRate(b *testing.B) {
	tp := keyedBacklog(b, 80_000)
	type mark struct {
		at     time.Time
		before int64 // The messages of earlier calls.
	}
	start := func(s benchStyle, rate float64, from, to int64) (result func() float64) {
		config := tp.defaults(s.model)
		config.MaxRate = rate
		var count atomic.Int64
		marks := make(chan mark, 2)
		_, stop := s.start(tp, config, nil, func(msgs ...*message.Message) error {
			after := count.Add(int64(len(msgs)))
			before := after - int64(len(msgs))
			if before < from && after >= from || before < to && after >= to {
				marks <- mark{time.Now(), before}
			}
			return nil
		})
		return func() float64 {
			defer stop()
			first, last := await(b, "the timing begins", marks), await(b, "the timing ends", marks)
			return float64(last.before-first.before) / last.at.Sub(first.at).Seconds() / rate
		}
	}
	b.Run("50", func(b *testing.B) {
		medians(b, func() map[string]float64 {
			results, ratios := map[string]func() float64{}, map[string]float64{}
			for _, s := range benchStyles {
				results[s.name] = start(s, 50, 51, 251)
			}
			for name, result := range results {
				ratios[name+"-x-set"] = result()
			}
			return ratios
		})
	})
	b.Run("20000", func(b *testing.B) {
		medians(b, func() map[string]float64 {
			ratios := map[string]float64{}
			for _, s := range benchStyles {
				ratios[s.name+"-x-set"] = start(s, 20_000, 2001, 22_001)()
			}
			return ratios
		})
	})
}

// BenchmarkHealthyBreaker reads a backlog that never fails, with an empty handler and with one of 10 ms.
func BenchmarkHealthyBreaker(b *testing.B) {
	tp := keyedBacklog(b, benchRecords)
	for _, work := range []time.Duration{0, 10 * time.Millisecond} {
		for _, s := range benchStyles {
			b.Run(fmt.Sprint(work, "/", s.name), func(b *testing.B) {
				breakerOnOverOff(b, func(breaker *millrace.BreakerConfig) float64 {
					config := tp.defaults(s.model)
					config.Breaker = breaker
					return s.speed(tp, config, work, benchRecords, 700*time.Millisecond)
				})
			})
		}
	}
}

// BenchmarkBreakerWithBadMessages times the healthy messages of a backlog in which a random 1% always fail. The handler is empty,
// and the middleware retries after 1 ms, so that neither hides the breaker's cost. It fails unless exactly the bad messages are parked.
func BenchmarkBreakerWithBadMessages(b *testing.B) {
	for _, s := range benchStyles {
		b.Run(s.name, func(b *testing.B) {
			n := 8000
			if s.model == millrace.KeyConcurrent || s.model == millrace.Unordered {
				n = 80_000
			}
			tp, random, isBad := keyedBacklog(b, n), rand.New(rand.NewPCG(1, 1)), map[string]bool{}
			var bad []string
			for i := range n {
				uuid := id{int32(i % 8), i / 8}.String()
				isBad[uuid] = random.IntN(100) == 0
				if isBad[uuid] {
					bad = append(bad, uuid)
				}
			}
			breakerOnOverOff(b, func(breaker *millrace.BreakerConfig) float64 {
				config := tp.defaults(s.model)
				config.Breaker = breaker
				return speedAmidBadMessages(s, tp, config, isBad, bad)
			})
		})
	}
}

// speedAmidBadMessages times the healthy messages in isBad. The topic's later messages are healthy, and are not timed.
func speedAmidBadMessages(s benchStyle, tp *topic, config millrace.SubscriberConfig, isBad map[string]bool, bad []string) float64 {
	const opener = "so that the topics exist"
	q := tp.missingTopic().queue()
	q.park(opener)
	runtime.GC()

	var mu sync.Mutex
	var first time.Time
	waiting, last := maps.Clone(isBad), make(chan time.Time, 1)
	finish := sync.OnceFunc(func() { last <- time.Now() })
	_, stop := s.start(tp, config, q, func(msgs ...*message.Message) error {
		mu.Lock()
		defer mu.Unlock()
		if first.IsZero() {
			first = time.Now()
		}
		if slices.ContainsFunc(msgs, func(msg *message.Message) bool { return isBad[msg.UUID] }) {
			return errors.New("a bad message")
		}
		for _, msg := range msgs {
			delete(waiting, msg.UUID)
		}
		if len(waiting) == len(bad) {
			finish()
		}
		return nil
	})
	took := await(tp.t, "the healthy messages are done", last).Sub(first)

	// Under a breaker the last bad messages are parked only once a later one has succeeded.
	until(tp.t, "the bad messages are parked", func() bool {
		if len(q.preview(dlq.Query{})) > len(bad) {
			return true
		}
		tp.publishKeyed(1, strconv.Itoa)
		return false
	})
	stop()
	require.ElementsMatch(tp.t, append([]string{opener}, bad...), entryUUIDs(q.preview(dlq.Query{})))
	require.NoError(tp.t, q.Close())
	return float64(len(isBad)-len(bad)) / took.Seconds()
}

// BenchmarkOutage gives 1,000 messages to a handler whose dependency is down for 15 s from its first call, and then takes 1 ms a call.
// The Breaker and the dead-letter middleware have their defaults. The styles run side by side, each with its own dependency.
func BenchmarkOutage(b *testing.B) {
	const messages, outage = 1000, 15 * time.Second
	tp := keyedBacklog(b, messages)
	start := func(s benchStyle) (report func(map[string]float64)) {
		q := tp.missingTopic().queue(func(config *dlq.Config) { config.RetryInterval = 0 })
		config := tp.defaults(s.model)
		config.Breaker = &millrace.BreakerConfig{}
		end := sync.OnceValue(func() time.Time { return time.Now().Add(outage) })
		var calls, done, lastDone atomic.Int64
		_, stop := s.start(tp, config, q, func(msgs ...*message.Message) error {
			if time.Now().Before(end()) {
				calls.Add(1)
				return errors.New("connection refused")
			}
			time.Sleep(time.Millisecond)
			lastDone.Store(int64(time.Since(end())))
			done.Add(int64(len(msgs)))
			return nil
		})
		return func(figures map[string]float64) {
			var parked int
			until(b, "each message is done or parked", func() bool {
				parked = len(q.preview(dlq.Query{}))
				return int(done.Load())+parked >= messages
			})
			stop()
			require.NoError(b, q.Close())
			figures[s.name+"-calls"], figures[s.name+"-parked"] = float64(calls.Load()), float64(parked)
			figures[s.name+"-s-to-finish"] = time.Duration(lastDone.Load()).Seconds()
		}
	}
	medians(b, func() map[string]float64 {
		var reports []func(map[string]float64)
		for _, s := range benchStyles {
			reports = append(reports, start(s))
		}
		time.Sleep(outage)
		figures := map[string]float64{}
		for _, report := range reports {
			report(figures)
		}
		return figures
	})
}

// benchPool is a dependency that serves so many calls at once, for benchPoolCall each. The others wait in line.
type benchPool struct {
	mu                sync.Mutex
	capacity, serving int
	line              []chan struct{}
	latencies         []time.Duration
}

const benchPoolCall = 20 * time.Millisecond

func (p *benchPool) call() {
	began, turn := time.Now(), make(chan struct{})
	p.change(func() { p.line = append(p.line, turn) })
	<-turn
	time.Sleep(benchPoolCall)
	p.change(func() {
		p.serving--
		p.latencies = append(p.latencies, time.Since(began))
	})
}

// change runs f under the lock, and then serves as many of the line as there is room for.
func (p *benchPool) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	for ; len(p.line) > 0 && p.serving < p.capacity; p.line = p.line[1:] {
		p.serving++
		close(p.line[0])
	}
}

// phase sets the capacity, and describes the calls that end in the next d.
func (p *benchPool) phase(b *testing.B, capacity int, d time.Duration) (perSecond float64, median time.Duration) {
	var latencies []time.Duration
	began := time.Now()
	p.change(func() { p.capacity, p.latencies = capacity, nil })
	time.Sleep(d)
	p.change(func() { latencies, p.latencies = p.latencies, nil })
	perSecond = float64(len(latencies)) / time.Since(began).Seconds()
	require.NotEmpty(b, latencies)
	slices.Sort(latencies)
	return perSecond, latencies[len(latencies)/2]
}

// BenchmarkAdaptiveInFlight calls a dependency whose capacity is 50, 400 and 20 calls at once, for 3 s each, under a MaxInFlight
// of 1,000. The time to adapt counts. The peer is the better of two fixed limits, the capacity and twice that, once each has settled.
func BenchmarkAdaptiveInFlight(b *testing.B) {
	tp, style, capacities := keyedBacklog(b, 120_000), benchStyle{model: millrace.KeyConcurrent}, []int{50, 400, 20}
	start := func(adaptive bool, maxInFlight int) (*benchPool, *millrace.Subscriber, func()) {
		config, pool, began := tp.defaults(style.model), &benchPool{capacity: capacities[0]}, make(chan struct{})
		config.AdaptiveInFlight, config.MaxInFlight = adaptive, maxInFlight
		begin := sync.OnceFunc(func() { close(began) })
		sub, stop := style.start(tp, config, nil, func(...*message.Message) error {
			begin()
			pool.call()
			return nil
		})
		await(b, "the first message arrives", began)
		return pool, sub, stop
	}
	medians(b, func() map[string]float64 {
		pool, sub, stop := start(false, 1)
		_, unloaded := pool.phase(b, 1, 300*time.Millisecond)
		best := map[int]float64{}
		for _, capacity := range slices.Sorted(slices.Values(capacities)) {
			for _, limit := range []int{capacity, 2 * capacity} {
				require.NoError(b, sub.SetMaxInFlight("", limit))
				pool.phase(b, capacity, 100*time.Millisecond)
				perSecond, _ := pool.phase(b, capacity, time.Second)
				best[capacity] = max(best[capacity], perSecond)
			}
		}
		stop()

		pool, _, stop = start(true, 1000)
		defer stop()
		figures := map[string]float64{}
		for _, capacity := range capacities {
			perSecond, median := pool.phase(b, capacity, 3*time.Second)
			figures[fmt.Sprint("at-", capacity, "-x-best-fixed")] = perSecond / best[capacity]
			figures[fmt.Sprint("at-", capacity, "-x-unloaded-latency")] = float64(median) / float64(unloaded)
		}
		return figures
	})
}

// BenchmarkAdaptiveEmptyHandler is what AdaptiveInFlight costs where there is no dependency to protect.
func BenchmarkAdaptiveEmptyHandler(b *testing.B) {
	tp, style := keyedBacklog(b, benchRecords), benchStyle{model: millrace.KeyConcurrent}
	speed := func(adaptive bool) float64 {
		config := tp.defaults(style.model)
		config.AdaptiveInFlight = adaptive
		return style.speed(tp, config, 0, benchRecords, 700*time.Millisecond)
	}
	medians(b, func() map[string]float64 {
		off, on := speed(false), speed(true)+speed(true)
		off += speed(false)
		return map[string]float64{"x-off": on / off, "msg/s": on / 2}
	})
}
