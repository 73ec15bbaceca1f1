package flow

import (
	"cmp"
	"time"
)

// longestInterval keeps the times of an absurdly low rate, and of an absurdly long pause, from overflowing.
const longestInterval = 50 * 365 * 24 * time.Hour

// Limits are those of a subscription, or of one of its topics. Zero means none.
type Limits struct {
	Rate     float64 // runs a second
	InFlight int
}

// And returns the Limits that keep to both.
func (l Limits) And(other Limits) Limits {
	return Limits{Rate: lowest(l.Rate, other.Rate), InFlight: lowest(l.InFlight, other.InFlight)}
}

// scope is what one Limits applies to.
//
// Its rate is not a token bucket such as x/time/rate's, which fills while nothing happens. A bucket that is deep
// enough to make up for a late timer would then hit the dependency with a burst after each lull.
type scope struct {
	limits    Limits
	inFlight  int
	next      time.Duration // when the rate allows the next run
	idleSince time.Duration // when inFlight last fell to zero
}

func (g *Gate) scopes(p *Partition) [2]*scope { return [2]*scope{&g.whole, p.topic} }

// interval returns how long n runs take at the rate, which must not be zero.
func (s *scope) interval(n int) time.Duration {
	return time.Duration(min(float64(n)/s.limits.Rate*float64(time.Second), float64(longestInterval)))
}

func (s *scope) due() time.Duration {
	if s.limits.Rate == 0 {
		return 0
	}
	return s.next
}

// charge counts n runs against the rate. Time before oldest is no longer made up for.
func (s *scope) charge(n int, oldest time.Duration) { s.next = max(s.next, oldest) + s.interval(n) }

func (g *Gate) refundRate(p *Partition, n int) {
	for _, s := range g.scopes(p) {
		if s.limits.Rate > 0 {
			s.next -= s.interval(n)
		}
	}
}

// freePlace takes one of the partition's messages or calls out of flight.
func (g *Gate) freePlace(p *Partition) {
	for _, s := range g.scopes(p) {
		s.inFlight--
		if s.inFlight == 0 && s.limits.Rate > 0 {
			s.idleSince = g.config.Now()
		}
	}
}

// skipIdleTime keeps the time in which there was nothing to run from counting as lateness.
func (g *Gate) skipIdleTime(p *Partition) {
	for _, s := range g.scopes(p) {
		if s.limits.Rate > 0 && s.inFlight == 0 {
			now := g.config.Now()
			s.next, s.idleSince = max(s.next, min(now, s.next+now-s.idleSince)), now
		}
	}
}

// set changes the limits. Whoever waits under a lower rate then waits only as long as the new one asks.
func (s *scope) set(limits Limits, now time.Duration) {
	was := s.limits.Rate
	s.limits = limits
	switch {
	case limits.Rate == was || limits.Rate == 0:
	case was == 0:
		s.next, s.idleSince = now, now
	default:
		s.next = min(max(s.next, now), now+s.interval(1))
	}
}

// SetLimits sets the limits of the whole subscription. With no InFlight, Config.MaxInFlight holds.
func (g *Gate) SetLimits(limits Limits) {
	limits.InFlight = cmp.Or(limits.InFlight, g.config.MaxInFlight)
	if limits == g.whole.limits {
		return
	}
	g.recallAll()
	g.whole.set(limits, g.config.Now())
	if g.adaptive != nil {
		g.adaptive.setCeiling(limits.InFlight)
	}
}

// SetTopicLimits sets the limits of the partition's topic. Those of the subscription hold as well.
func (g *Gate) SetTopicLimits(p *Partition, limits Limits) {
	if limits != p.topic.limits {
		g.recallAll()
		p.topic.set(limits, g.config.Now())
	}
}

// Slots returns how many messages the subscription may have in flight, whatever the breaker says. Zero means no limit.
func (g *Gate) Slots() int {
	if g.adaptive != nil {
		return g.adaptive.limit()
	}
	return g.whole.limits.InFlight
}

// InForce returns the lowest limits that hold for the partition. InFlight is zero if that is just Config.MaxInFlight.
func (g *Gate) InForce(p *Partition) Limits {
	slots := g.Slots()
	if g.adaptive == nil && slots == g.config.MaxInFlight {
		slots = 0
	}
	slots = lowest(slots, p.topic.limits.InFlight)
	if g.breaker != nil {
		slots = lowest(slots, g.breaker.limit())
	}
	if slots > 0 {
		slots = lowest(slots, g.Slots())
	}
	return Limits{Rate: lowest(g.whole.limits.Rate, p.topic.limits.Rate), InFlight: slots}
}

// lowest returns the lower of two limits, where zero means none.
func lowest[T int | float64](a, b T) T {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}
