package deliver

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/flow"
	"github.com/millrace/millrace/internal/steer"
)

var errOutage = errors.New("the handler nacks every message")

// gate gives a subscription's flow.Gate its lock, its clock and its log. Every change to it ends with unlock, which acts on the change.
type gate struct {
	config *Config
	now    func() time.Duration

	// These mirror the flow.Gate, for those who do not take the lock.
	fullSpeed, calm, open, ramping atomic.Bool
	slots                          atomic.Int64

	mu       sync.Mutex // also guards every entrance, run and flow.History of the subscription
	flow     *flow.Gate
	settings Settings
	claims   map[*Claim]struct{}
	paused   bool // a handler's pause holds

	alarm   *time.Timer
	alarmAt time.Duration // zero unless the alarm is set

	news        chan struct{} // is closed when a run ends; nil unless someone waits for that
	unsettled   int           // the messages that have left the flow.Gate, and that their batch still counts as in flight
	lastFailure failure
	openedAt    time.Duration
}

// failure is a failed run, for the log.
type failure struct {
	err       error // nil for a plain nack
	topic     string
	partition int32
	offset    int64
}

func (g *gate) init(config *Config) {
	began := time.Now()
	g.now = func() time.Duration { return time.Since(began) + 1 } // A flow.Gate takes zero for "never".
	flowConfig := config.Flow
	flowConfig.Now = g.now
	g.config, g.flow, g.claims = config, flow.New(flowConfig), map[*Claim]struct{}{}
	g.flow.SetLimits(flow.Limits{Rate: config.MaxRate})
	g.mu.Lock()
	g.unlock()
}

func (g *gate) hasBreaker() bool { return g.config.Flow.Breaker != nil }

// unlock lets those go ahead who now may, stops what has become forbidden, and releases the lock. It then logs any change.
func (g *gate) unlock() { g.unlockQuietly()() }

// unlockQuietly is unlock, but leaves the logging to its caller.
func (g *gate) unlockQuietly() (log func()) {
	g.setAlarm(g.flow.Serve())
	storeIfChanged(&g.fullSpeed, g.flow.AtFullSpeed())
	storeIfChanged(&g.calm, g.flow.Calm() && g.news == nil)
	storeIfChanged(&g.ramping, g.flow.IsRamping())
	if slots := int64(g.flow.Slots()); slots != g.slots.Load() {
		g.slots.Store(slots)
	}
	wasOpen, wasPaused := g.open.Load(), g.paused
	open, paused := g.flow.IsOpen(), g.flow.PausedByHandler()
	if open == wasOpen && paused == wasPaused {
		g.mu.Unlock()
		return func() {}
	}

	g.open.Store(open)
	g.paused = paused
	opened := open && !wasOpen
	for c := range g.claims {
		g.refresh(c, opened || paused && !wasPaused)
	}
	last, openFor, pausedFor := g.lastFailure, g.now()-g.openedAt, g.flow.PausedUntil()-g.now()
	if opened {
		g.noteOpening()
	}
	g.mu.Unlock()

	return func() {
		logger := g.config.Logger
		switch {
		case opened:
			logger.Error("The breaker is open; only probes run, and nothing is parked, until one succeeds", cmp.Or(last.err, errOutage),
				watermill.LogFields{"kafka_topic": last.topic, "kafka_partition": last.partition, "kafka_partition_offset": last.offset})
		case wasOpen && !open:
			logger.Info("The breaker is closed; intake ramps up", watermill.LogFields{"open_for": openFor.Round(time.Millisecond)})
		}
		switch {
		case paused && !wasPaused:
			logger.Info("A handler has paused the subscription", watermill.LogFields{"for": pausedFor.Round(time.Millisecond)})
		case wasPaused && !paused:
			logger.Info("The handler's pause is over", nil)
		}
	}
}

// storeIfChanged spares the cores the contention of a store for each message.
func storeIfChanged(flag *atomic.Bool, value bool) {
	if flag.Load() != value {
		flag.Store(value)
	}
}

// noteOpening counts an opening of the breaker once for each topic.
func (g *gate) noteOpening() {
	g.openedAt = g.now()
	counted := map[string]bool{}
	for c := range g.claims {
		if !counted[c.Topic()] {
			counted[c.Topic()] = true
			c.openings.Add(1)
		}
	}
}

// setAlarm has the flow.Gate served again at that time, or earlier. Zero asks for nothing.
func (g *gate) setAlarm(at time.Duration) {
	if at == 0 || len(g.claims) == 0 || g.alarmAt != 0 && g.alarmAt <= at {
		return
	}
	g.alarmAt = at
	if g.alarm != nil {
		g.alarm.Reset(at - g.now())
		return
	}
	g.alarm = time.AfterFunc(at-g.now(), func() {
		g.mu.Lock()
		defer g.unlock()
		g.alarmAt = 0
	})
}

// tell wakes those who wait for a run to end.
func (g *gate) tell() {
	if g.news != nil {
		close(g.news)
		g.news = nil
	}
}

// join lets a claim ask for permits, under the settings that there are for it.
func (g *gate) join(c *Claim) {
	g.mu.Lock()
	defer g.unlock()
	g.claims[c] = struct{}{}
	c.entrance.partition = g.flow.Join(c.Topic(), c.Wake)
	c.entrance.renewStop(c.DrainContext())
	g.applyTo(c)
}

// leave forgets a claim, and the failures of its messages.
func (g *gate) leave(c *Claim) {
	g.mu.Lock()
	defer g.unlock()
	delete(g.claims, c)
	g.flow.Leave(c.entrance.partition)
	for _, h := range c.entrance.histories {
		g.flow.Forget(h)
	}
	c.entrance.histories, c.entrance.left = nil, true
	if len(g.claims) == 0 && g.alarm != nil {
		g.alarm.Stop()
		g.alarmAt = 0
	}
}

// Settings are a Subscriber's pauses and limits. Neither owner ends the other's pause, and an operator's limit can only lower the program's.
type Settings struct {
	Program flow.Settings
	Orders  steer.Orders
	Ordered flow.Settings // is what the Orders come to
}

// Apply puts pauses and limits in force, for the present claims and for later ones.
// The caller must call log once it holds no lock, since a logger may itself pause or resume.
func (s *Subscription) Apply(settings Settings) (log func()) {
	g := &s.gate
	g.mu.Lock()
	g.settings = settings
	limits := settings.Program.Limits(s.config.Topics, s.config.MaxRate)
	limits.InFlight = cmp.Or(limits.InFlight, s.config.Flow.MaxInFlight)
	g.flow.SetLimits(limits.And(g.usable(settings.Ordered.Limits(s.config.Topics, 0))))
	g.slots.Store(int64(g.flow.Slots())) // A claim that is woken must find the new number.
	for c := range g.claims {
		g.applyTo(c)
		c.Wake()
	}
	return g.unlockQuietly()
}

// usable leaves out an operator's limit on messages in flight, if the model has no such limit.
func (g *gate) usable(limits flow.Limits) flow.Limits {
	if g.config.Flow.MaxInFlight == 0 {
		limits.InFlight = 0
	}
	return limits
}

func (g *gate) applyTo(c *Claim) {
	p, program, ordered := c.entrance.partition, &g.settings.Program, &g.settings.Ordered
	was, paused := g.flow.Pauses(p).Explicit, program.Paused(c.Topic(), c.Partition()) || ordered.Paused(c.Topic(), c.Partition())
	g.flow.SetTopicLimits(p, program.TopicLimits(g.config.Topics, c.Topic()).And(g.usable(ordered.TopicLimits(g.config.Topics, c.Topic()))))
	g.flow.SetPaused(p, paused)
	g.refresh(c, paused && !was)
}

// refresh brings a claim's entrance up to date. If interrupt is set, it also withdraws what is admitted and not yet received.
func (g *gate) refresh(c *Claim, interrupt bool) {
	e := &c.entrance
	// This comes before the new stop signal, since Admit reads them in the other order.
	e.unlimited.Store(g.flow.Unlimited(e.partition))
	if interrupt {
		e.renewStop(c.DrainContext())
	}
	paused := g.flow.Pauses(e.partition) != flow.Pauses{}
	if e.paused && !paused {
		e.resumedAt = g.now()
	}
	e.paused = paused
}

// PauseFor makes the subscription of the delivery start nothing for d. A failure of the delivery's present run then spends no attempt.
func (c *Context) PauseFor(d time.Duration) {
	if c.Origin == nil || c.Origin.subscription == nil {
		return
	}
	g := &c.Origin.subscription.gate
	g.mu.Lock()
	defer g.unlock()
	g.flow.PauseFor(d)
	throttled := []*Context{c}
	if c.inWholeBatch() {
		throttled = c.batch.items
	}
	for _, item := range throttled {
		if item.Gated() {
			item.ensureRun().throttled = true
		}
	}
}

// FlowState is how flow control stands for one claim.
type FlowState struct {
	HasBreaker bool
	Pauses     Pauses
	Order      *steer.Order // is the operator's pause, or nil
	Limits     flow.Limits
}

// Pauses says who holds a claim back.
type Pauses struct{ Program, Handler, Breaker, Operator bool }

// FlowState returns what holds the claim back.
func (c *Claim) FlowState() FlowState {
	g := &c.subscription.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	p := c.entrance.partition
	pauses := g.flow.Pauses(p)
	state := FlowState{HasBreaker: g.hasBreaker(), Order: g.settings.Orders.PauseOf(c.Topic(), c.Partition()), Limits: g.flow.InForce(p)}
	state.Pauses = Pauses{
		Program: g.settings.Program.Paused(c.Topic(), c.Partition()), Handler: pauses.Handler, Breaker: pauses.Breaker, Operator: state.Order != nil,
	}
	return state
}
