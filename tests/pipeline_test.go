package tests

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// outlet is how a transactional handler gives its outputs.
type outlet string

const (
	returned  outlet = "returned"   // to AddTransactionalHandler
	published outlet = "published"  // with its message's context, on a Router or under Consume
	perRow    outlet = "batch-rows" // from a batch handler, with each message's context
	perBatch  outlet = "batch"      // from a batch handler, with the batch's context
)

// txnStyle is one way to write a transactional program.
type txnStyle struct {
	setup
	outlet outlet
}

var (
	keyedTxn  = txnStyle{anyOrder[0], returned}
	txnStyles = []txnStyle{
		keyedTxn, {directStyles[0].setup, published}, {models[2], perRow}, {models[2], perBatch}, {anyOrder[0], perRow},
		{models[0], returned}, {models[1], published}, {models[2], returned}, {anyOrder[1], returned}, {directStyles[1].setup, published},
		{models[3], perBatch}, {anyOrder[0], perBatch}, {anyOrder[1], perRow},
	}
	// fewTxnStyles has one style for each place where records are finished.
	fewTxnStyles = txnStyles[:5]
)

func (s txnStyle) batches() bool { return s.outlet == perRow || s.outlet == perBatch }

func eachTxnStyle(t *testing.T, styles []txnStyle, test func(*testing.T, txnStyle)) {
	t.Helper()
	t.Parallel()
	for i, s := range styles {
		s.membership = inGroup[i%len(inGroup)]
		t.Run(s.way()+"/"+string(s.outlet), func(t *testing.T) {
			t.Parallel()
			test(t, s)
		})
	}
}

// outputsPerInput is more than one, so that a torn transaction shows.
const outputsPerInput = 2

// pipeline is a topic, a transactional program, and the topic of its outputs. Each output names its input and the run that made it.
type pipeline struct {
	*topic
	out      *topic
	style    txnStyle
	settings millrace.SubscriberConfig // for the members that start from now on
	dlq      *queue                    // nil if the program nacks

	mu      sync.Mutex
	runs    map[id]int
	failed  map[runOf]bool
	after   func(input id, run int) error           // is the result of a run that has made its outputs; nil means success
	reshape func(input id, output *message.Message) // may be nil
}

type runOf struct {
	input id
	run   int
}

func newPipeline(t *testing.T, s txnStyle, partitions int, outSettings ...string) *pipeline {
	t.Helper()
	return pipelineOn(newTopic(t, partitions), s, outSettings...)
}

func pipelineOn(tp *topic, s txnStyle, outSettings ...string) *pipeline {
	tp.t.Helper()
	if s.membership == "" {
		s.membership = eager
	}
	p := &pipeline{topic: tp, out: tp.sibling(".out"), style: s, settings: tp.config(s.setup), runs: map[id]int{}, failed: map[runOf]bool{}}
	p.out.create(2, outSettings...)
	p.settings.Transactions = &millrace.TransactionConfig{Interval: 20 * time.Millisecond, Timeout: patience}
	if s.batches() {
		p.settings.BatchConsumerConfig = &millrace.BatchConsumerConfig{PerPartition: s.perPartition, MaxBatchSize: 8}
	}
	return p
}

func (p *pipeline) withQueue(changes ...func(*dlq.Config)) *pipeline {
	p.dlq = p.queue(changes...)
	p.settings.DeadLetters = p.dlq.Queue
	return p
}

const pipelineKeys = 5

func pipelineKey(input id) string { return fmt.Sprint(input.partition, "-", input.n%pipelineKeys) }

// fill writes n records to each partition.
func (p *pipeline) fill(n int) {
	p.t.Helper()
	var records []*sarama.ProducerMessage
	for partition := range int32(p.partitions) {
		for range n {
			key := pipelineKey(id{partition, p.published[partition]})
			record := p.nextRecord(partition, []byte("payment"))
			record.Key = sarama.StringEncoder(key)
			records = append(records, record)
		}
	}
	p.send(records...)
}

func (p *pipeline) onRun(after func(input id, run int) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.after = after
}

// decline fails every run of these inputs, and of no others.
func (p *pipeline) decline(inputs ...id) {
	p.onRun(func(input id, _ int) error {
		if slices.Contains(inputs, input) {
			return errDeclined
		}
		return nil
	})
}

// begin returns the outputs of a run, and a function that gives its result.
func (p *pipeline) begin(ctx context.Context, msg *message.Message) (outputs []*message.Message, end func() error) {
	input := idOf(msg)
	p.mu.Lock()
	p.runs[input]++
	run, after := p.runs[input], p.after
	p.mu.Unlock()
	for part := range outputsPerInput {
		output := message.NewMessageWithContext(ctx, msg.UUID+"#"+strconv.Itoa(part), fmt.Appendf(nil, "%v %d %d", input, run, part))
		millrace.SetKey(output, []byte(pipelineKey(input)))
		if p.reshape != nil {
			p.reshape(input, output)
		}
		outputs = append(outputs, output)
	}
	return outputs, func() (err error) {
		if after != nil {
			err = after(input, run)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.failed[runOf{input, run}] = err != nil
		return err
	}
}

func (p *pipeline) publishing(ctx context.Context, pub message.Publisher, msg *message.Message) error {
	outputs, end := p.begin(ctx, msg)
	if err := pub.Publish(p.out.name, outputs...); err != nil {
		return err
	}
	return end()
}

func (p *pipeline) batchHandler(pub message.Publisher) millrace.BatchHandlerFunc {
	return func(ctx context.Context, msgs []*message.Message) error {
		failed := millrace.BatchError{}
		for i, msg := range msgs {
			own := ctx
			if p.style.outlet == perRow {
				own = msg.Context()
			}
			failed[i] = p.publishing(own, pub, msg)
		}
		return failed
	}
}

func (p *pipeline) start() program {
	p.t.Helper()
	m := &member{t: p.t}
	m.Subscriber, m.logs = newSubscriber(p.t, p.settings)
	pub := m.TransactionalPublisher()
	one := func(msg *message.Message) error { return p.publishing(msg.Context(), pub, msg) }
	var middleware []message.HandlerMiddleware
	if p.dlq != nil {
		middleware = append(middleware, p.dlq.Middleware)
	}
	if p.style.direct {
		m.consume(context.Background(), p.name, one, middleware...)
		return program{member: m}
	}
	return program{m, runRouter(p.t, func(router *message.Router) {
		router.AddMiddleware(middleware...)
		switch p.style.outlet {
		case returned:
			millrace.AddTransactionalHandler(router, "book", p.name, m.Subscriber, p.out.name, func(msg *message.Message) ([]*message.Message, error) {
				outputs, end := p.begin(context.Background(), msg)
				return outputs, end()
			})
		case published:
			router.AddConsumerHandler("book", p.name, m.Subscriber, one)
		case perRow, perBatch:
			millrace.AddBatchHandler(router, "book", p.name, m.Subscriber, p.batchHandler(pub))
		}
	})}
}

// ran returns how many inputs have run, and how many runs there were.
func (p *pipeline) ran() (inputs, runs int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, n := range p.runs {
		runs += n
	}
	return len(p.runs), runs
}

func (m *member) transactions() millrace.TransactionStats {
	stats, ok := m.TransactionStats()
	assert.True(m.t, ok)
	return stats
}

func (m *member) awaitAcks(n int) {
	m.t.Helper()
	until(m.t, fmt.Sprintf("%d messages are acked", n), func() bool {
		return m.sumStats(func(p millrace.PartitionStats) int { return int(p.Acked) }) >= n
	})
}

func (p *pipeline) awaitAllCommitted() {
	p.t.Helper()
	want := make([]int64, p.partitions)
	for partition := range want {
		want[partition] = int64(p.published[int32(partition)])
	}
	p.awaitCommits(want...)
}

// committedRecords returns what another client reads with read_committed, once every transaction that is open now has ended.
func (tp *topic) committedRecords() (records []*kgo.Record) {
	tp.t.Helper()
	const lastHeader = "last"
	last := uniqueName()
	var ends []*sarama.ProducerMessage
	for partition := range int32(tp.partitions) {
		ends = append(ends, &sarama.ProducerMessage{Topic: tp.name, Partition: partition, Key: sarama.StringEncoder(last), Headers: headers(lastHeader, "")})
	}
	tp.send(ends...)
	client, err := kgo.NewClient(kgo.SeedBrokers(tp.brokers...), kgo.ConsumeTopics(tp.name),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(100*time.Millisecond))
	require.NoError(tp.t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for left := tp.partitions; left > 0; {
		fetches := client.PollFetches(ctx)
		require.NoError(tp.t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			switch {
			case string(r.Key) == last:
				left--
			case len(r.Headers) != 1 || r.Headers[0].Key != lastHeader:
				records = append(records, r)
			}
		})
	}
	return records
}

// requireExact waits until all is committed. Each input but the missing ones must then have the outputs of one run that has
// succeeded, in its key's order. late are inputs that may be out of order, since they were replayed.
func (p *pipeline) requireExact(missing []id, late ...id) {
	p.t.Helper()
	p.awaitAllCommitted()
	ordered := p.style.model != millrace.Unordered
	parts, runs, last := map[id]int{}, map[id]int{}, map[string]int{}
	records := p.out.committedRecords()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range records {
		var input id
		var run, part int
		_, err := fmt.Sscanf(string(r.Value), "%d/%d %d %d", &input.partition, &input.n, &run, &part)
		require.NoError(p.t, err)
		require.False(p.t, p.failed[runOf{input, run}], "%v has an output of its failed run %d", input, run)
		require.Equal(p.t, parts[input], part, "%v has an output twice, or lacks one", input)
		require.True(p.t, part == 0 || runs[input] == run, "%v has outputs of two runs", input)
		parts[input], runs[input] = part+1, run
		if key := string(r.Key); ordered && !slices.Contains(late, input) {
			require.GreaterOrEqual(p.t, input.n, last[key], "%v is out of order", input)
			last[key] = input.n
		}
	}
	for partition, count := range p.published {
		for n := range count {
			want := outputsPerInput
			if slices.Contains(missing, id{partition, n}) {
				want = 0
			}
			require.Equal(p.t, want, parts[id{partition, n}], "the outputs of %v", id{partition, n})
		}
	}
}
