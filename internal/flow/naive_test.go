package flow_test

import (
	"cmp"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/flow"
)

// naive keeps every run, and works out each answer from that list.
type naive struct {
	now, pausedUntil time.Duration
	limits           map[string]limits // by topic; "" is the subscription
	runs             []*run

	open         bool
	flips        int    // openings and closings
	streak       []*run // the failures that count, since the last success
	lastGood     map[*partition]success
	probes       []time.Duration // the opening, and the ends of the failed probes
	acks         int             // since the last closing; -1 once the ramp is over
	sinceClosing int             // successes
	closedAt     int             // how many runs had begun at the last closing
	doubtAt      int             // how many had begun at the last new failure just after a closing
}

type success struct {
	message *message
	flips   int
}

type limits struct {
	flow.Limits
	from int // the first run under this rate
	at   time.Duration
}

type message struct {
	history  flow.History
	first    *run // its first failure
	failedAt time.Duration
	begun    int // how many runs had begun by then
	finished bool
}

type run struct {
	number                     int
	partition                  *partition
	message                    *message
	permit                     flow.Permit
	at                         time.Duration
	flips                      int
	probe, ended, good, blamed bool

	first    *run          // of its call; a message that runs alone has itself
	ahead    time.Duration // how early it may have used a rate
	refunded bool          // it was admitted, and has not run
}

func (n *naive) setLimits(scope string, l flow.Limits) {
	was := n.limits[scope]
	if l.Rate != was.Rate {
		was.from, was.at = len(n.runs), n.now
	}
	was.Limits = l
	n.limits[scope] = was
}

func (n *naive) inFlight(match func(*run) bool) []*run {
	return slices.DeleteFunc(slices.Clone(n.runs), func(r *run) bool { return r.ended || !match(r) })
}

// places counts the calls that have a message in flight which matches.
func (n *naive) places(match func(*run) bool) int {
	calls := map[*run]bool{}
	for _, r := range n.inFlight(match) {
		calls[r.first] = true
	}
	return len(calls)
}

func (n *naive) begin(p *partition, m *message, permit flow.Permit) *run {
	r := &run{number: len(n.runs) + 1, partition: p, message: m, permit: permit, at: n.now, flips: n.flips, probe: n.open}
	r.first = r
	n.runs = append(n.runs, r)
	return r
}

// recent counts the messages in flight that began since the breaker last opened or closed.
func (n *naive) recent() int { return len(n.inFlight(func(r *run) bool { return r.flips == n.flips })) }

func (n *naive) rampIsFull() bool {
	return !n.open && n.flips > 0 && n.acks >= 0 && n.recent() >= 2+n.acks
}

// forbidsMore reports whether a rule other than a rate keeps one more message from joining a call of the partition.
func (n *naive) forbidsMore(p *partition) bool {
	return p.paused || n.now < n.pausedUntil || n.open || n.rampIsFull()
}

// forbids names a rule other than a rate that keeps the partition from starting a message, or returns "".
func (n *naive) forbids(p *partition) string {
	topicLimit := n.limits[p.topic].InFlight
	switch {
	case p.paused || n.now < n.pausedUntil:
		return "a pause"
	case topicLimit > 0 && n.places(func(r *run) bool { return r.partition.topic == p.topic }) >= topicLimit:
		return "the topic's limit"
	case n.open && n.recent() > 0:
		return "a probe is running"
	case n.open && n.now < n.probes[len(n.probes)-1]+min(breakerConfig.MinWait<<min(10, len(n.probes)-1), breakerConfig.MaxWait):
		return "the wait for the next probe"
	case n.rampIsFull():
		return "the ramp"
	case n.places(func(*run) bool { return true }) >= n.slots():
		return "the subscription's limit"
	}
	return ""
}

func (n *naive) slots() int { return cmp.Or(n.limits[""].InFlight, maxInFlight) }

// under returns the runs that a scope's present rate has applied to.
func (n *naive) under(scope string) []*run {
	return slices.DeleteFunc(slices.Clone(n.runs[n.limits[scope].from:]), func(r *run) bool { return r.refunded || scope != "" && r.partition.topic != scope })
}

// mayBePaced reports whether a rate may be what the partition waits for: too little time has passed since its last run, or its setting.
// ahead is how early the partition may use a rate.
func (n *naive) mayBePaced(p *partition, ahead time.Duration) bool {
	return slices.ContainsFunc([]string{"", p.topic}, func(scope string) bool {
		l := n.limits[scope]
		last := l.at
		for _, r := range n.under(scope) {
			last = max(last, r.at+r.ahead)
		}
		return l.Rate > 0 && (n.now+ahead-last).Seconds() < 1/l.Rate
	})
}

// checkRates checks every window that ends now, or as far ahead as a run has reached. Each partition may have been granted one run before the window.
func (n *naive) checkRates(t *rapid.T, partitions int) {
	for scope, l := range n.limits {
		if l.Rate == 0 {
			continue
		}
		runs, end := n.under(scope), n.now
		for i, r := range slices.Backward(runs) {
			end = max(end, r.at+r.ahead)
			require.LessOrEqual(t, float64(len(runs)-i), float64(1+partitions)+l.Rate*(end-r.at+catchUp).Seconds(), "the rate of %q", scope)
		}
	}
}

// succeededAfter reports whether a run with a number above that has succeeded, other than before a doubt.
func (n *naive) succeededAfter(number int) bool {
	return slices.ContainsFunc(n.runs[max(number, n.doubtAt):], func(r *run) bool { return r.good })
}

func (n *naive) succeed(r *run) {
	r.ended, r.good, r.message.finished = true, true, true
	defer func() { n.lastGood[r.partition] = success{r.message, n.flips} }()
	if n.open && slices.ContainsFunc(n.streak, func(failed *run) bool { return failed.message.first.number >= r.number }) {
		return
	}
	n.streak = nil
	n.sinceClosing++
	if n.open {
		n.open, n.flips, n.acks, n.sinceClosing, n.closedAt = false, n.flips+1, 0, 0, len(n.runs)
	}
	if r.probe {
		return
	}
	if n.acks >= 0 {
		n.acks++
	}
	if 2+n.acks >= n.slots() {
		n.acks = -1
	}
}

// fail reports whether the failure is excused.
func (n *naive) fail(r *run, blame flow.Blame) bool {
	r.ended = true
	if blame != flow.Unknown {
		return blame == flow.Throttled
	}
	m, stale := r.message, r.number <= n.closedAt
	if n.open && r.flips == n.flips {
		n.probes = append(n.probes, n.now)
	}
	if m.first == nil {
		m.first, m.failedAt, m.begun = r, n.now, len(n.runs)
	}
	failedSinceClosing := slices.ContainsFunc(n.runs[n.closedAt:], func(other *run) bool { return other.message == m && other.blamed })
	last := n.lastGood[r.partition]
	afterSuccess := last.message != nil && last.flips == n.flips && last.message.history.Offset < m.history.Offset
	if (m.first == r || afterSuccess && !failedSinceClosing) && !stale && n.flips > 1 && n.sinceClosing < breakerConfig.Failures {
		n.doubtAt = len(n.runs)
	}
	r.blamed = true
	if !stale && (m.first == r || !n.succeededAfter(m.first.number)) {
		n.streak = append(n.streak, r)
		several := slices.ContainsFunc(n.streak, func(other *run) bool { return other.message != m })
		if !n.open && several && len(n.streak) >= breakerConfig.Failures {
			n.open, n.flips, n.probes = true, n.flips+1, []time.Duration{n.now}
		}
	}
	return (n.open || stale) && !n.overdue(m)
}

// postpone takes a pause of one partition, or of all if p is nil, off the time for which their messages have failed.
func (n *naive) postpone(p *partition, pause time.Duration) {
	for _, r := range n.runs {
		if r.message.first == r && (p == nil || r.partition == p) {
			r.message.failedAt += pause
		}
	}
}

func (n *naive) overdue(m *message) bool { return n.now-m.failedAt >= breakerConfig.ParkAfter }

// mayPark is the verdict when nothing else can run, and records wait behind the message.
func (n *naive) mayPark(m *message) bool {
	suspect := func(m *message) bool { return m.first != nil && !m.finished && !n.succeededAfter(m.begun) }
	if n.overdue(m) || n.open {
		return n.overdue(m)
	}
	suspects := map[*message]bool{}
	for _, r := range n.runs {
		if suspect(r.message) {
			suspects[r.message] = true
		}
	}
	return !suspects[m] || len(suspects) == 1
}
