package tests

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// crawl is a rate at which no second message runs within a test.
const crawl = 0.0001

// requireNoFasterThan checks each call against the runs that the rate allows since a time before which none could start.
func (db *database) requireNoFasterThan(rate float64, since time.Time) {
	db.t.Helper()
	const catchUp = 50 * time.Millisecond
	runs := 0
	for _, c := range db.history() {
		if c.began.Before(since) {
			continue
		}
		runs += len(c.rows)
		elapsed := c.began.Sub(since)
		require.LessOrEqual(db.t, float64(runs), 1+rate*(elapsed+catchUp).Seconds(), "runs after %v", elapsed)
	}
}

// resumeAfterARest gives the rate time to save up a burst, which it must not. It returns when it resumed.
func (p program) resumeAfterARest() time.Time {
	time.Sleep(quiet)
	now := time.Now()
	p.Resume("")
	return now
}

func (m *member) rateLimits() (rates []float64) {
	for _, stats := range m.Stats() {
		rates = append(rates, stats.RateLimit)
	}
	return rates
}

func TestMaxRateIsNeverExceededAndPartitionsTakeTurns(t *testing.T) {
	eachStyle(t, reacting(everyStyle, nacks), func(t *testing.T, s style) {
		const rate = 100
		r := newRig(t, s, 4)
		r.settings.MaxRate = rate
		r.fill(200)
		p := r.startPaused()
		since := p.resumeAfterARest()
		r.db.stored.await(r.topic, 120)
		r.db.requireNoFasterThan(rate, since)
		require.Equal(t, []float64{rate, rate, rate, rate}, p.rateLimits())

		rows, shares := r.db.rows(), map[int32]int{}
		for _, row := range rows {
			shares[row.partition]++
		}
		for partition := range int32(4) {
			require.GreaterOrEqual(t, shares[partition], len(rows)/8, "runs by partition: %v", shares)
		}
		require.NoError(t, p.SetMaxRate("", 0))
		r.requireDone()
	})
}

func TestTimeWithNoMessagesEarnsNoBurst(t *testing.T) {
	eachStyle(t, reacting(fewStyles, nacks), func(t *testing.T, s style) {
		const rate = 100
		r := newRig(t, s, 2)
		r.settings.MaxRate = rate
		r.fill(1)
		r.start()
		r.awaitAllCommitted()
		time.Sleep(2 * quiet)
		since := time.Now()
		r.fill(25)
		r.requireDone()
		r.db.requireNoFasterThan(rate, since)
	})
}

func TestRetriesAndBisectionCountAgainstTheRate(t *testing.T) {
	eachStyle(t, reacting(andDirectStyle(mainStyles), parks), func(t *testing.T, s style) {
		const rate = 100
		r := newRig(t, s, 2, func(c *dlq.Config) { c.MaxAttempts, c.RetryInterval = 8, millrace.NoSleep })
		r.settings.MaxRate = rate
		r.fill(6)
		bad := func(i id) bool { return i.n%2 == 1 }
		r.db.reject(bad, errDeclined)
		since := r.startPaused().resumeAfterARest()
		r.requireDone(r.publishedIDs(bad)...)
		r.db.requireNoFasterThan(rate, since)
	})
}

func TestRedeliveriesCountAgainstTheRate(t *testing.T) {
	eachStyle(t, reacting(mainStyles, nacks), func(t *testing.T, s style) {
		const rate = 100
		r := newRig(t, s, 2)
		r.settings.MaxRate, r.settings.NackResendSleep = rate, millrace.NoSleep
		r.fill(1)
		r.db.down.Store(true)
		since := r.startPaused().resumeAfterARest()
		r.db.awaitCalls(0, 30)
		r.db.requireNoFasterThan(rate, since)
	})
}

func TestReplaysCountAgainstTheRate(t *testing.T) {
	eachStyle(t, reacting(fewStyles, parks), func(t *testing.T, s style) {
		const rate = 100
		r := newRig(t, s, 2)
		r.settings.MaxRate = rate
		r.dlq.fill(50, 10)
		p := r.startPaused()
		r.dlq.process(everything, dlq.ProcessOptions{})
		since := p.resumeAfterARest()
		r.dlq.awaitEntries(0)
		require.Len(t, r.db.rows(), 50)
		r.db.requireNoFasterThan(rate, since)
	})
}

func TestSetMaxRateTakesEffectAtOnce(t *testing.T) {
	eachStyle(t, reacting(mainStyles, nacks), func(t *testing.T, s style) {
		r := newRig(t, s, 2)
		r.settings.MaxRate = crawl
		r.fill(30)
		p := r.start()
		r.db.awaitCalls(0, 1)
		r.db.expectNoCall()
		require.Len(t, r.db.rows(), 1)
		p.awaitNothingInFlight()

		const faster = 200
		since := time.Now()
		require.NoError(t, p.SetMaxRate(r.name, faster))
		r.requireDone()
		r.db.requireNoFasterThan(faster, since)

		since = time.Now()
		require.NoError(t, p.SetMaxRate("", crawl))
		r.fill(30)
		p.awaitRecordsOf(2)
		time.Sleep(quiet)
		r.db.requireNoFasterThan(crawl, since)

		require.NoError(t, p.SetMaxRate("", math.Inf(1)))
		r.requireDone()
		require.Equal(t, []float64{0, 0}, p.rateLimits())
		p.requireLines(3, "INFO", "Set the rate limit")
	})
}

func TestOneTopicOfAListOrPatternMayHaveARateOfItsOwn(t *testing.T) {
	each(t, eachKind, []membership{eager}, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(1)
		publishToEach(20, orders, refunds)
		config := f.config(s)
		config.MaxRate = 1000
		f.listAndPattern(config, []*topic{orders, refunds}, func(m *member, topics string) {
			require.NoError(t, m.SetMaxRate(orders.name, crawl)) // It holds for a later subscription.
			var l ledgers
			m.read(topics).handle(l.ack)
			l.of(refunds.name).requireEachOnce(refunds)
			m.awaitOwning(orders, 1)
			require.LessOrEqual(t, l.of(orders.name).count(), 1)
			require.Equal(t, []float64{crawl, 1000}, m.rateLimits())

			require.NoError(t, m.SetMaxRate(refunds.name, 5000))
			require.Equal(t, []float64{crawl, 1000}, m.rateLimits(), "a topic's limit is beneath its subscription's")
			require.NoError(t, m.SetMaxRate(topics, 9000))
			require.Equal(t, []float64{crawl, 5000}, m.rateLimits())
			require.NoError(t, m.SetMaxRate("", 7000))
			require.Equal(t, []float64{7000, 7000}, m.rateLimits())
			l.of(orders.name).requireEachOnce(orders)
		})
	})
}

func TestEachSubscriptionHasARateOfItsOwn(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders, refunds := f.pair(1)
	publishToEach(5, orders, refunds)
	config := f.config(plain)
	config.MaxRate = crawl
	m := f.start(config)
	var l ledgers
	m.serve(l.ack, orders, refunds)
	l.of(orders.name).await(orders, 1)
	l.of(refunds.name).await(refunds, 1)
	require.NoError(t, m.SetMaxRate(refunds.name, 0))
	l.requireFlowing(refunds)
	require.Equal(t, 1, l.of(orders.name).count())
	require.Equal(t, []float64{crawl, 0}, m.rateLimits())
}
