// Package flow decides when a handler may run: it has the pauses, the rate, the breaker and the limits on
// what is in flight. It is pure: it starts no goroutine, takes no lock, reads no clock of its own and logs nothing.
//
// A subscription has one [Gate]. A partition that has something to start asks the Gate for a [Permit], and
// gives the Permit back when the message is answered. The Gate only says when. Which record runs
// is the model's choice, so the Gate cannot reorder.
package flow

import (
	"slices"
	"sync/atomic"
	"time"
)

// Config describes a Gate.
type Config struct {
	// Breaker is nil if there is none.
	Breaker *BreakerConfig
	// Adaptive makes the limit on what is in flight follow the runs' latency and failures. It needs MaxInFlight.
	Adaptive bool
	// MaxInFlight is the limit while Limits.InFlight is zero. Zero means that the model needs none.
	MaxInFlight int
	// PartitionWidth is the most that one partition has in flight, if there is no MaxInFlight; or else the most in one call.
	PartitionWidth int
	// CatchUp is for how much lateness a rate makes up.
	CatchUp time.Duration
	// Now reads a monotonic clock.
	Now func() time.Duration
}

// Gate admits the runs of one subscription. After any change, and at the time that Serve has returned, call Serve.
// Only NextRun and SucceedCalmly may be called concurrently with other methods.
type Gate struct {
	config     Config
	created    time.Duration
	whole      scope             // the subscription
	topics     map[string]*scope // each topic, beneath whole
	partitions int

	pausedUntil time.Duration // the end of PauseFor; zero if there is none
	breaker     *breaker      // nil if there is none
	adaptive    *adaptive     // nil if there is none

	queue []*Request    // those that wait, and those that have yet to fetch their permits, oldest first
	runs  atomic.Uint64 // the number of the run that began last
}

// Partition is a partition's place at a Gate.
type Partition struct {
	topic      *scope
	paused     bool
	probesNext bool // it goes first in the queue, once
	pausedAt   time.Duration
	start      Request // for the partition's next message

	lastCall uint32         // numbers the permits that Ask has returned for start
	riders   map[uint32]int // for each call that has several permits out, how many beside one

	// These describe its last success. A later record that fails just after an outage suggests that the outage is back.
	goodOffset int64
	goodEra    uint32
}

// Request is a place in a Gate's queue.
type Request struct {
	partition *Partition
	retries   int // how many messages in flight are to run again; zero for the start of a message
	wake      func()

	queued, granted bool
	permit          Permit // is set while granted
}

// Permit lets one message be in flight. Its holder gives it back through Release or Refund.
type Permit struct {
	partition *Partition
	run       uint64        // the number of its latest run
	began     time.Duration // when that began; only with Config.Adaptive
	era       uint32        // the breaker's, when the permit was given
	call      uint32        // is the same for a permit from Ask and those that extend it; zero until Ask has returned it
	probe     bool
	counted   bool // it is from Ask or Extend, and so counts against the limits
	rides     bool // it is from Extend
}

// New returns a Gate that has no pause and no rate.
func New(config Config) *Gate {
	g := &Gate{config: config, created: config.Now(), topics: map[string]*scope{}}
	g.whole.limits.InFlight = config.MaxInFlight
	if config.Breaker != nil {
		g.breaker = newBreaker(*config.Breaker)
	}
	if config.Adaptive {
		g.adaptive = newAdaptive(config.MaxInFlight)
	}
	return g
}

// Join adds a partition. wake is called when the partition should ask again. It must neither block nor call the Gate.
func (g *Gate) Join(topic string, wake func()) *Partition {
	if g.topics[topic] == nil {
		g.topics[topic] = &scope{}
	}
	p := &Partition{topic: g.topics[topic]}
	p.start = Request{partition: p, wake: wake}
	g.partitions++
	return p
}

// Leave refuses the partition from now on. Its permits must still be given back.
func (g *Gate) Leave(p *Partition) {
	g.Withdraw(&p.start)
	p.paused = true
	g.partitions--
}

// Start returns the Request with which the partition asks to start a message.
func (p *Partition) Start() *Request { return &p.start }

// Retry returns a Request to run n messages again that are in flight. They keep their permits, so only a rate makes them wait.
func (p *Partition) Retry(n int, wake func()) *Request {
	return &Request{partition: p, retries: n, wake: wake}
}

// Ask returns a permit if the request may go ahead now. Otherwise the request is woken when
// it should ask again, and must then do that or Withdraw. A retry's permit is not to be used.
func (g *Gate) Ask(r *Request) (Permit, bool) {
	if r.granted {
		permit := r.permit
		g.dequeue(r)
		return g.handOut(r, permit), true
	}
	if r.queued || r.partition.paused {
		return Permit{}, false
	}
	if len(g.queue) == 0 {
		g.skipIdleTime(r.partition)
	}
	g.Serve() // Those that wait go first.
	if !g.allows(r) {
		r.queued = true
		at := len(g.queue)
		if r.partition.probesNext {
			at, r.partition.probesNext = 0, false
		}
		g.queue = slices.Insert(g.queue, at, r)
		return Permit{}, false
	}
	return g.handOut(r, g.issue(r)), true
}

// handOut makes an issued permit the one that Ask returns.
func (g *Gate) handOut(r *Request, permit Permit) Permit {
	if r.retries == 0 {
		r.partition.lastCall = max(1, r.partition.lastCall+1)
		permit.call = r.partition.lastCall
	}
	g.Begin(&permit)
	return permit
}

// Begin notes that the permit's message begins a run now. Ask does this for the first.
func (g *Gate) Begin(p *Permit) {
	p.run = g.NextRun()
	if g.adaptive != nil {
		p.began = g.config.Now()
	}
}

// Withdraw takes a request out of the queue, if it is there.
func (g *Gate) Withdraw(r *Request) {
	g.recall(r)
	if r.queued {
		g.dequeue(r)
	}
}

func (g *Gate) dequeue(r *Request) {
	r.queued, r.granted = false, false
	at := slices.Index(g.queue, r)
	g.queue = slices.Delete(g.queue, at, at+1)
}

// recall takes back what a request was granted and has not fetched. The request keeps its place.
func (g *Gate) recall(r *Request) {
	if !r.granted {
		return
	}
	r.granted = false
	if r.retries > 0 {
		g.refundRate(r.partition, r.retries)
		return
	}
	g.Refund(r.permit)
}

func (g *Gate) recallAll() {
	for _, r := range g.queue {
		g.recall(r)
	}
}

// Serve grants what may go ahead, oldest first, and wakes those requests. It returns when
// time alone will next change something, or zero.
func (g *Gate) Serve() (again time.Duration) {
	if g.pausedUntil != 0 {
		if g.config.Now() < g.pausedUntil {
			return g.pausedUntil
		}
		g.pausedUntil = 0
	}
	if len(g.queue) == 0 {
		return 0
	}
	// One reading serves for all, or a request could overtake an older one that was refused a moment earlier.
	now := g.config.Now()
	for _, r := range g.queue {
		if r.granted || !g.hasRoom(r) {
			continue
		}
		if due := g.due(r); due > now {
			if again == 0 || due < again {
				again = due
			}
			continue
		}
		r.permit, r.granted = g.issue(r), true
		r.wake()
	}
	return again
}

// allows reports whether a request that is not in the queue may go ahead.
func (g *Gate) allows(r *Request) bool {
	if g.pausedUntil != 0 || !g.hasRoom(r) {
		return false
	}
	due := g.due(r)
	if due == 0 {
		return true
	}
	// Time has passed since Serve, so an older request may be due as well.
	older := func(other *Request) bool { return !other.granted && g.hasRoom(other) && g.due(other) <= due }
	return due <= g.config.Now() && !slices.ContainsFunc(g.queue, older)
}

// hasRoom reports whether the limits on what is in flight allow the request.
func (g *Gate) hasRoom(r *Request) bool {
	if r.retries > 0 {
		return true
	}
	topic := r.partition.topic
	return below(g.whole.inFlight, g.Slots()) && below(topic.inFlight, topic.limits.InFlight) &&
		(g.breaker == nil || g.breaker.hasRoom())
}

// below reports whether n is under a limit, where zero means none.
func below(n, limit int) bool { return limit == 0 || n < limit }

// due returns from when the rates and the breaker allow the request, or zero if they always do.
func (g *Gate) due(r *Request) time.Duration {
	due := max(g.whole.due(), r.partition.topic.due())
	if g.IsOpen() && r.retries == 0 {
		due = max(due, g.breaker.nextProbe)
	}
	return due
}

// issue charges a request to the limits.
func (g *Gate) issue(r *Request) Permit {
	permit := Permit{partition: r.partition, counted: true}
	for _, s := range g.scopes(r.partition) {
		if s.limits.Rate > 0 {
			s.charge(max(1, r.retries), g.config.Now()-g.config.CatchUp)
		}
		if r.retries == 0 {
			s.inFlight++
		}
	}
	if g.breaker != nil && r.retries == 0 {
		g.breaker.admit(&permit)
	}
	return permit
}

// Refund gives back the permit of a message that has not run.
func (g *Gate) Refund(p Permit) {
	if p.counted {
		g.refundRate(p.partition, 1)
	}
	g.Release(p, false)
}

// Release gives back the permit of a message that is no longer in flight. acked says that it is finished, by success or by parking.
func (g *Gate) Release(p Permit, acked bool) {
	if acked && g.breaker != nil && !p.probe {
		g.breaker.widen(max(g.whole.limits.InFlight, g.partitions*g.config.PartitionWidth))
	}
	if !p.counted {
		return
	}
	if !p.partition.leaveCall(p.call) {
		g.freePlace(p.partition)
	}
	if g.breaker != nil {
		g.breaker.release(p, g.config.Now)
	}
}
