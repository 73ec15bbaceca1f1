package tests

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// reaction is what a program does with a failure of its database.
type reaction string

const (
	parks          reaction = "middleware" // returns it to the dead-letter middleware
	marksTransient reaction = "transient"  // does so too, but marks it Transient
	nacks          reaction = "nack"       // has no middleware
)

// style is one way to write a program: around a Router or, if its setup is direct, around Consume.
type style struct {
	setup
	whole    bool // it has a batch handler
	reaction reaction
}

var (
	serialStyles    = []style{{setup: models[0]}, {setup: models[1]}}
	anyOrderStyles  = []style{{setup: anyOrder[0]}, {setup: anyOrder[1]}}
	oneByOneBatches = []style{{setup: models[2]}, {setup: models[3]}}
	batchHandlers   = []style{{setup: models[2], whole: true}, {setup: models[3], whole: true}}
	batchesByKey    = []style{{setup: anyOrder[0], whole: true}, {setup: anyOrder[1], whole: true}}
	directStyles    = []style{{setup: setup{model: millrace.PartitionConcurrent, direct: true}}, {setup: setup{model: millrace.KeyConcurrent, direct: true}}}
	everyStyle      = slices.Concat(serialStyles, anyOrderStyles, oneByOneBatches, batchHandlers, batchesByKey, directStyles[:1])
	// mainStyles has one style for each way in which messages reach a Router's handler.
	mainStyles = slices.Concat(serialStyles, anyOrderStyles[:1], oneByOneBatches[:1], batchHandlers[:1], batchesByKey[:1])
	// fewStyles is for behaviour that owes little to the model.
	fewStyles = slices.Concat(serialStyles[1:], anyOrderStyles[:1], batchHandlers[:1], batchesByKey[:1])
)

// andDirectStyle adds a style with Consume. Consume passes the gate as a Router does, so one model is enough.
func andDirectStyle(styles []style) []style { return slices.Concat(styles, directStyles[1:]) }

// reacting combines each style with each reaction.
func reacting(styles []style, reactions ...reaction) (all []style) {
	for _, s := range styles {
		for _, s.reaction = range reactions {
			all = append(all, s)
		}
	}
	return all
}

func (s style) String() string {
	name := s.way()
	if s.whole {
		name += "-handler"
	}
	return name + "/" + string(s.reaction)
}

// scattersBatches reports whether the Router runs a batch's messages side by side.
func (s style) scattersBatches() bool { return s.model == millrace.Batch && !s.whole }

func eachStyle(t *testing.T, styles []style, test func(*testing.T, style)) {
	t.Helper()
	t.Parallel()
	for _, s := range styles {
		t.Run(s.String(), func(t *testing.T) {
			t.Parallel()
			test(t, s)
		})
	}
}

// rig is a topic, and a program that inserts the topic's messages into a database.
type rig struct {
	*topic
	style    style
	db       *database
	settings millrace.SubscriberConfig // for the members that start from now on
	dlq      *queue                    // nil if the program nacks
	outer    []message.HandlerMiddleware
	keys     int // how many keys each partition's records take in turn
}

func newRig(t *testing.T, s style, partitions int, changes ...func(*dlq.Config)) *rig {
	t.Helper()
	return rigOn(newTopic(t, partitions), s, changes...)
}

func rigOn(tp *topic, s style, changes ...func(*dlq.Config)) *rig {
	t := tp.t
	t.Helper()
	s.membership = eager
	r := &rig{topic: tp, style: s, db: &database{t: t}, keys: 50}
	r.settings = r.config(s.setup)
	if s.whole && s.model != millrace.Batch {
		r.settings.BatchConsumerConfig = &millrace.BatchConsumerConfig{}
	}
	if s.reaction != nacks {
		r.dlq = r.queue(changes...)
		r.settings.DeadLetters = r.dlq.Queue
	}
	t.Cleanup(func() {
		if t.Failed() {
			r.db.logEnd()
		}
	})
	return r
}

// quickBreaker probes soon, and yet gives a busy machine time to show that a message is not alone in failing.
func quickBreaker() *millrace.BreakerConfig {
	return &millrace.BreakerConfig{MinWait: 5 * time.Millisecond, MaxWait: quiet}
}

// newBreakerRig is newRig with a quickBreaker.
func newBreakerRig(t *testing.T, s style, partitions int, changes ...func(*dlq.Config)) *rig {
	t.Helper()
	r := newRig(t, s, partitions, changes...)
	r.settings.Breaker = quickBreaker()
	return r
}

// drainForEver makes a stop or a rebalance that waits for the drain's end outlast the test's patience.
func drainForEver(config *millrace.SubscriberConfig) {
	config.DrainTimeout = 2 * patience
	config.OverwriteSaramaConfig.Net.ReadTimeout = 4 * patience
	config.OverwriteSaramaConfig.Consumer.Group.Rebalance.Timeout = 4 * patience
}

// fill writes n records with keys to each given partition, or to all.
func (r *rig) fill(n int, partitions ...int32) {
	r.t.Helper()
	var records []*sarama.ProducerMessage
	for partition := range int32(r.partitions) {
		if len(partitions) > 0 && !slices.Contains(partitions, partition) {
			continue
		}
		for range n {
			key := strconv.Itoa(r.published[partition] % r.keys)
			record := r.nextRecord(partition, []byte("row"))
			record.Key = sarama.StringEncoder(key)
			records = append(records, record)
		}
	}
	r.send(records...)
}

// trickleUntil keeps up some traffic on the last partition until the condition holds.
func (r *rig) trickleUntil(what string, condition func() bool) {
	r.t.Helper()
	until(r.t, what, func() bool {
		if condition() {
			return true
		}
		r.fill(2, int32(r.partitions-1))
		return false
	})
}

// program is one process of a rig.
type program struct {
	*member
	router *message.Router // nil if the program has none
}

func (r *rig) newMember() *member {
	r.t.Helper()
	m := &member{t: r.t}
	m.Subscriber, m.logs = newSubscriber(r.t, r.settings)
	return m
}

func (r *rig) start() program {
	r.t.Helper()
	return r.run(r.newMember())
}

// startPaused returns once every partition that has records has fetched some.
func (r *rig) startPaused() program {
	r.t.Helper()
	m := r.newMember()
	m.Pause("")
	p := r.run(m)
	m.awaitOwning(r.topic, r.partitions)
	m.awaitRecordsOf(len(r.published))
	return p
}

// startTogether lets no partition begin before the others can, however busy the machine is.
func (r *rig) startTogether() program {
	r.t.Helper()
	p := r.startPaused()
	p.Resume("")
	return p
}

func (r *rig) run(m *member) program {
	r.t.Helper()
	if r.style.direct {
		m.consume(context.Background(), r.name, r.insertOne, r.middleware()...)
		return program{member: m}
	}
	return program{m, runRouter(r.t, func(router *message.Router) { r.addHandler(router, m) })}
}

func (r *rig) middleware() []message.HandlerMiddleware {
	if r.dlq == nil {
		return r.outer
	}
	return append(slices.Clip(r.outer), r.dlq.Middleware)
}

func (r *rig) addHandler(router *message.Router, m *member) {
	router.AddMiddleware(r.middleware()...)
	if r.style.whole {
		millrace.AddBatchHandler(router, "insert", r.name, m.Subscriber, r.insert)
		return
	}
	router.AddConsumerHandler("insert", r.name, m.Subscriber, r.insertOne)
}

func (r *rig) insertOne(msg *message.Message) error {
	return r.insert(msg.Context(), []*message.Message{msg})
}

func (r *rig) insert(ctx context.Context, msgs []*message.Message) error {
	err := r.db.insert(ctx, msgs...)
	if r.style.reaction == marksTransient && errors.Is(err, errDown) {
		return dlq.Transient(err)
	}
	return err
}

func (p program) stop() {
	p.t.Helper()
	if p.router != nil {
		require.NoError(p.t, await(p.t, "the Router closes", inBackground(p.router.Close)))
	}
	p.member.stop()
}

// parked counts the messages that the rig's queue has parked.
func (r *rig) parked() int {
	if r.dlq == nil {
		return 0
	}
	return int(r.dlq.Totals().Parked)
}

func (r *rig) settled() bool { return r.db.stored.count()+r.parked() >= r.total() }

// publishedIDs returns the published messages that match.
func (r *rig) publishedIDs(match func(id) bool) (uuids []string) {
	for partition, count := range r.published {
		for n := range count {
			if i := (id{partition, n}); match(i) {
				uuids = append(uuids, i.String())
			}
		}
	}
	return uuids
}

// awaitAllCommitted waits until the group has committed all that was published.
func (r *rig) awaitAllCommitted() {
	r.t.Helper()
	until(r.t, "each message is stored or parked", r.settled)
	until(r.t, "all is committed", func() bool {
		commits := r.commits()
		for partition, count := range r.published {
			if commits[partition] != int64(count) {
				return false
			}
		}
		return true
	})
}

// requireOutcome waits until all is committed. Just the given messages must be parked, and all others stored.
func (r *rig) requireOutcome(parked ...string) {
	r.t.Helper()
	r.awaitAllCommitted()
	if r.parked() > 0 || len(parked) > 0 {
		require.ElementsMatch(r.t, parked, entryUUIDs(r.dlq.preview(dlq.Query{})), "parked")
	}
	require.Equal(r.t, r.total()-len(parked), r.db.stored.count(), "stored")
}

// requireDone is requireOutcome, with each message stored once and in the order that the style promises.
func (r *rig) requireDone(parked ...string) {
	r.t.Helper()
	r.requireOutcome(parked...)
	stored, last := map[id]bool{}, map[string]int{}
	for _, c := range r.db.history() {
		if c.err != nil {
			continue
		}
		for _, row := range c.rows {
			require.False(r.t, stored[row.id], "%v is stored twice", row.id)
			lane := r.laneOf(row)
			require.GreaterOrEqual(r.t, row.n, last[lane], "%v is stored out of order", row.id)
			stored[row.id], last[lane] = true, row.n
		}
	}
}

// laneOf is the same for messages that must be stored in order.
func (r *rig) laneOf(row dbRow) string {
	switch {
	case r.style.model == millrace.Unordered || r.style.scattersBatches():
		return row.String()
	case r.style.model == millrace.KeyConcurrent:
		return fmt.Sprint(row.partition, " ", row.key)
	default:
		return fmt.Sprint(row.partition)
	}
}

func (m *member) inFlight() int {
	return m.sumStats(func(p millrace.PartitionStats) int { return p.InFlight })
}

func (m *member) awaitNothingInFlight() {
	m.t.Helper()
	until(m.t, "nothing is in flight", func() bool { return m.inFlight() == 0 })
}

// allStats reports whether the member has partitions, and the condition holds for each.
func (m *member) allStats(condition func(millrace.PartitionStats) bool) bool {
	stats := m.Stats()
	return len(stats) > 0 && !slices.ContainsFunc(stats, func(p millrace.PartitionStats) bool { return !condition(p) })
}

func (m *member) breakerIs(state millrace.BreakerState) bool {
	return m.allStats(func(p millrace.PartitionStats) bool { return p.Breaker == state })
}

func (m *member) awaitBreaker(state millrace.BreakerState) {
	m.t.Helper()
	until(m.t, "the breaker is "+state.String(), func() bool { return m.breakerIs(state) })
}

func (m *member) openings() (n int) {
	for _, totals := range m.Totals() {
		n += int(totals.BreakerOpenings)
	}
	return n
}

// requireLines waits for n lines of the log that begin with text, and allows no more.
func (m *member) requireLines(n int, level, text string) []string {
	m.t.Helper()
	start := " " + level + " " + text
	until(m.t, fmt.Sprintf("the log has %d lines of%s", n, start), func() bool { return len(m.logs.matching(start)) >= n })
	lines := m.logs.matching(start)
	require.Len(m.t, lines, n)
	return lines
}
