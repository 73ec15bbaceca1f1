package tests

import (
	"context"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/metrics"
)

// blockingCall is one exported call or command that waits for the brokers.
type blockingCall struct {
	// prepare runs while the brokers answer. It returns the call, and what ends it.
	prepare func(s *stage) (call, end func() error)
	// succeeds marks a call that has no failure to report, such as a Close.
	succeeds bool
	// constructs marks a call that leaves nothing to close. Neither kind has an end.
	constructs bool
}

// blockingCalls is by the name that go doc gives, or by the command line.
var blockingCalls = map[string]blockingCall{
	"millrace.NewPublisher": {constructs: true, prepare: func(s *stage) (call, end func() error) {
		config := millrace.PublisherConfig{Brokers: s.brokers, OverwriteSaramaConfig: s.slow(millrace.DefaultSaramaSyncPublisherConfig())}
		return func() error { return second(millrace.NewPublisher(config, nil)) }, nil
	}},
	"millrace.Publisher.Publish": onPublisher(func(s *stage, pub *millrace.Publisher) error {
		return pub.Publish(s.name, numbered(1, 1, 1)...)
	}),
	"millrace.Publisher.PublishContext": onPublisher(func(s *stage, pub *millrace.Publisher) error {
		return pub.PublishContext(s.t.Context(), s.name, numbered(3, 1, 1)...)
	}),
	"millrace.Publisher.PublishAll": onPublisher(func(s *stage, pub *millrace.Publisher) error {
		return pub.PublishAll(s.t.Context(), s.name, slices.Values(numbered(30, 1, 1)), millrace.PublishAllOptions{FlushEvery: 10})
	}),
	"millrace.Publisher.NewBatch": onPublisher(func(s *stage, pub *millrace.Publisher) error {
		return second(pub.NewBatch(s.t.Context(), s.name))
	}),
	"millrace.Publisher.PublishBatch": {prepare: func(s *stage) (call, end func() error) {
		pub := s.slowPublisher()
		batch, err := pub.NewBatch(s.t.Context(), s.name)
		require.NoError(s.t, err)
		require.NoError(s.t, second(batch.TryAdd(numbered(1, 1, 1)[0])))
		return func() error { return pub.PublishBatch(s.t.Context(), batch) }, pub.Close
	}},
	"millrace.Publisher.Close": {succeeds: true, prepare: func(s *stage) (call, end func() error) {
		pub := s.slowPublisher()
		return func() error {
			ctx, cancel := context.WithTimeout(s.t.Context(), quiet)
			defer cancel()
			_ = pub.PublishContext(ctx, s.name, numbered(1, 1, 1)...) // leaves Close something to wait for
			return pub.Close()
		}, nil
	}},

	"millrace.Subscriber.Subscribe": onSubscriber(func(s *stage, sub *millrace.Subscriber) error {
		return second(sub.Subscribe(s.t.Context(), s.name))
	}),
	"millrace.Subscriber.Consume": onSubscriber(func(s *stage, sub *millrace.Subscriber) error {
		return sub.Consume(s.t.Context(), s.name, func(*message.Message) error { return nil })
	}),
	"millrace.Subscriber.ConsumeBatches": onSubscriber(func(s *stage, sub *millrace.Subscriber) error {
		return sub.ConsumeBatches(s.t.Context(), s.name, func(context.Context, []*message.Message) error { return nil })
	}),
	"millrace.Subscriber.SubscribeInitialize": onSubscriber(func(s *stage, sub *millrace.Subscriber) error {
		return sub.SubscribeInitialize(s.name)
	}),
	"millrace.Subscriber.SubscribeInitializeWithContext": onSubscriber(func(s *stage, sub *millrace.Subscriber) error {
		return sub.SubscribeInitializeWithContext(s.t.Context(), s.name)
	}),
	"millrace.Subscriber.PartitionOffset": onSubscriber(func(s *stage, sub *millrace.Subscriber) error {
		return second(sub.PartitionOffset(s.name))
	}),
	"millrace.Subscriber.Snapshot": onSubscriber(func(s *stage, sub *millrace.Subscriber) error {
		return second(sub.Snapshot(s.t.Context(), s.name, millrace.SnapshotOptions{Timeout: s.bound}))
	}),
	"millrace.Subscriber.Close": {succeeds: true, prepare: func(s *stage) (call, end func() error) {
		m, msg := s.slowMember()
		return func() error { msg.Ack(); return m.Close() }, nil
	}},
	"millrace.Checkpoint": {prepare: func(s *stage) (call, end func() error) {
		m, msg := s.slowMember()
		return func() error { return millrace.Checkpoint(s.t.Context(), msg) }, m.Close
	}},
	"millrace.Snapshot.Messages": {prepare: func(s *stage) (call, end func() error) {
		snapshot := s.slowSnapshot()
		return func() error { return lastError(snapshot.Messages()) }, snapshot.Close
	}},
	"millrace.Snapshot.Commit": {prepare: func(s *stage) (call, end func() error) {
		snapshot := s.slowSnapshot()
		return func() error { return snapshot.Commit(s.t.Context()) }, snapshot.Close
	}},
	"millrace.Snapshot.Close": {succeeds: true, prepare: func(s *stage) (call, end func() error) {
		return s.slowSnapshot().Close, nil
	}},

	"dlq.Queue.Middleware": onQueue(func(ctx context.Context, q *queue) error {
		return q.fail(message.NewMessageWithContext(ctx, "x", nil), dlq.Permanent(errDeclined))
	}),
	"dlq.Queue.BatchMiddleware": onQueue(func(ctx context.Context, q *queue) error {
		fail := func(context.Context, []*message.Message) error { return dlq.Permanent(errDeclined) }
		return q.BatchMiddleware(fail)(ctx, numbered(3, 1, 0))
	}),
	"dlq.Queue.Preview":   onQueue(func(ctx context.Context, q *queue) error { return second(q.Preview(ctx, dlq.Query{})) }),
	"dlq.Queue.Entries":   onQueue(func(ctx context.Context, q *queue) error { return lastError(q.Entries(ctx, dlq.Query{})) }),
	"dlq.Queue.Summary":   onQueue(func(ctx context.Context, q *queue) error { return second(q.Summary(ctx, dlq.Query{})) }),
	"dlq.Queue.Causes":    onQueue(func(ctx context.Context, q *queue) error { return second(q.Causes(ctx, dlq.Query{})) }),
	"dlq.Queue.History":   onQueue(func(ctx context.Context, q *queue) error { return second(q.History(ctx, dlq.HistoryQuery{})) }),
	"dlq.Queue.AsParked":  onQueue(func(ctx context.Context, q *queue) error { return second(q.AsParked(ctx, "0-0")) }),
	"dlq.Queue.Len":       onQueue(func(ctx context.Context, q *queue) error { return second(q.Len(ctx)) }),
	"dlq.Queue.Ignore":    onQueue(func(ctx context.Context, q *queue) error { return second(q.Ignore(ctx, everything)) }),
	"dlq.Queue.Process":   onQueue(func(ctx context.Context, q *queue) error { return second(q.Process(ctx, everything, waiting)) }),
	"dlq.Queue.Prune":     onQueue(func(ctx context.Context, q *queue) error { return second(q.Prune(ctx)) }),
	"dlq.Queue.PlanPrune": onQueue(func(ctx context.Context, q *queue) error { return second(q.PlanPrune(ctx)) }),
	"dlq.Queue.IgnoreWith": onQueue(func(ctx context.Context, q *queue) error {
		return second(q.IgnoreWith(ctx, everything, dlq.IgnoreOptions{Reason: "a test"}))
	}),
	"dlq.Queue.Close": {succeeds: true, prepare: func(s *stage) (call, end func() error) {
		return s.slowQueue().Close, nil
	}},

	"control.Client.List":   onControl(func(ctx context.Context, c *steerer) error { return second(c.List(ctx)) }),
	"control.Client.Status": onControl(func(ctx context.Context, c *steerer) error { return second(c.Status(ctx, c.source.group)) }),
	"control.Client.Pause": onControl(func(ctx context.Context, c *steerer) error {
		return second(c.Pause(ctx, c.whole(), control.PauseOptions{}))
	}),
	"control.Client.Resume": onControl(func(ctx context.Context, c *steerer) error {
		return second(c.Resume(ctx, c.whole(), control.ResumeOptions{}))
	}),
	"control.Client.Limit": onControl(func(ctx context.Context, c *steerer) error {
		return second(c.Limit(ctx, c.whole(), control.LimitOptions{Rate: new(1.0)}))
	}),
	"control.Client.PlanSkip": onControl(func(ctx context.Context, c *steerer) error {
		return second(c.PlanSkip(ctx, c.only(0), 0, control.SkipOptions{}))
	}),
	"control.Client.Skip": onControl(func(ctx context.Context, c *steerer) error {
		return second(c.Skip(ctx, c.only(0), 0, control.SkipOptions{}))
	}),
	"control.Client.PlanRewind": onControl(func(ctx context.Context, c *steerer) error {
		return second(c.PlanRewind(ctx, c.whole(), control.Oldest(), control.RewindOptions{}))
	}),
	"control.Client.Rewind": onControl(func(ctx context.Context, c *steerer) error {
		return second(c.Rewind(ctx, c.whole(), control.Oldest(), control.RewindOptions{}))
	}),
	"control.Client.Apply": {prepare: func(s *stage) (call, end func() error) {
		c := s.slowControl()
		plan, err := s.steerer().PlanSkip(s.t.Context(), c.only(0), 0, control.SkipOptions{})
		require.NoError(s.t, err)
		return func() error { return second(c.Apply(s.t.Context(), plan)) }, c.Close
	}},
	"control.Client.Close": {succeeds: true, prepare: func(s *stage) (call, end func() error) {
		return s.slowControl().Close, nil
	}},

	"metrics.QueueCollector.Collect": {succeeds: true, prepare: func(s *stage) (call, end func() error) {
		return scrapeOf(metrics.NewQueueCollector(s.slowQueue().Queue)), nil
	}},
	"metrics.SubscriberCollector.Collect": {succeeds: true, prepare: func(s *stage) (call, end func() error) {
		m, _ := s.slowMember()
		return scrapeOf(metrics.NewSubscriberCollector(m.Subscriber)), nil
	}},

	"millrace demo":        onCommandLine("demo"),
	"millrace dlq causes":  onCommandLine("dlq", "causes"),
	"millrace dlq export":  onCommandLine("dlq", "export"),
	"millrace dlq history": onCommandLine("dlq", "history"),
	"millrace dlq summary": onCommandLine("dlq", "summary"),
	"millrace dlq preview": onCommandLine("dlq", "preview"),
	"millrace dlq show":    onCommandLine("dlq", "show", "0-0"),
	"millrace dlq ignore":  onCommandLine("dlq", "ignore", "--all", "--yes"),
	"millrace dlq process": onCommandLine("dlq", "process", "--all", "--yes", "--wait"),
	"millrace dlq prune":   onCommandLine("dlq", "prune", "--yes"),

	"millrace group list":   onCommandLine("group", "list"),
	"millrace group status": onCommandLine("group", "status", "g"),
	"millrace group pause":  onCommandLine("group", "pause", "g"),
	"millrace group resume": onCommandLine("group", "resume", "g"),
	"millrace group limit":  onCommandLine("group", "limit", "g", "--rate", "1"),
	"millrace group skip":   onCommandLine("group", "skip", "g", "t/0@0", "--yes"),
	"millrace group rewind": onCommandLine("group", "rewind", "g", "--to", "oldest", "--yes"),
}

// neverBlock lists the exported calls and the commands that ask no broker.
var neverBlock = slices.Concat(
	prefixed("millrace.", `AddBatchHandler DefaultSaramaSubscriberConfig DefaultSaramaSyncPublisherConfig SetKey UseSCRAM
		MessageKeyFromCtx MessagePartitionFromCtx MessagePartitionOffsetFromCtx MessageRecordFromCtx MessageTimestampFromCtx
		NewWithPartitioningMarshaler NewOTELSaramaTracer NewSubscriber StartNewest StartOldest StartTime
		BatchError.Error BatchError.Unwrap PublishError.Error PublishError.Unwrap PublisherConfig.Validate SubscriberConfig.Validate
		ConsumerModel.MarshalText ConsumerModel.String ConsumerModel.UnmarshalText
		MessageBatch.Bytes MessageBatch.Len MessageBatch.MaxBytes MessageBatch.TryAdd
		Subscriber.ReachedEnd Subscriber.Ready Subscriber.Stats Subscriber.Totals
		AddTransactionalHandler DiscardOutputsOnError Subscriber.TransactionalPublisher Subscriber.TransactionStats
		Subscriber.Pause Subscriber.Resume Subscriber.SetMaxInFlight Subscriber.SetMaxRate PauseFor MessageInfoFromCtx BreakerState.String`),
	prefixed("dlq.", `New Permanent Transient Config.Validate Entry.Cause Part.Of Queue.SubscriberLink Queue.Totals State.MarshalText State.String State.UnmarshalText`),
	prefixed("console.", `New Console.Close Console.ServeHTTP`),
	prefixed("control.", `New Config.Validate Client.SubscriberLink Middleware Oldest Newest AtTime AtOffset Place.String Plan.WithReason`),
	prefixed("inbox.", `New TxFromCtx Inbox.CreateTable Inbox.Middleware Inbox.BatchMiddleware Inbox.Prune`),
	prefixed("metrics.", `NewQueueCollector QueueCollector.Add QueueCollector.Describe
		NewSubscriberCollector SubscriberCollector.Add SubscriberCollector.Describe`),
	prefixed("clientconfig.", `Load Client.String SchemaRegistry.String SchemaRegistry.GoString`),
	prefixed("schemaregistry.", `New Codec.ToJSON Codec.FromJSON`),
	prefixed("millrace ", "help completion console"),
)

func prefixed(prefix, names string) (all []string) {
	for name := range strings.FieldsSeq(names) {
		all = append(all, prefix+name)
	}
	return all
}

func TestEveryBlockingCallGivesUpOnSilentBrokersAndCloseEndsIt(t *testing.T) {
	t.Parallel()
	const (
		bound      = 8 * time.Second  // leaves a busy machine time to prepare
		closeBound = 30 * time.Second // as the docs say
	)
	// The cases only wait, so they all run at once, which t.Parallel would not allow.
	var cases sync.WaitGroup
	defer cases.Wait()
	for name, c := range blockingCalls {
		for kind, used := range map[string]bool{"gives up at its first use": false, "gives up after healthy use": true} {
			cases.Go(func() {
				t.Run(name+"/"+kind, func(t *testing.T) {
					s := newStage(t, bound, used)
					call, _ := c.prepare(s)
					s.silence()
					began := time.Now()
					err := await(t, "the call gives up", inBackground(call))
					if c.succeeds {
						require.NoError(t, err)
						require.Less(t, time.Since(began), closeBound)
					} else {
						require.Error(t, err)
						require.Greater(t, time.Since(began), bound/2, "it failed for another reason: %v", err)
					}
				})
			})
		}
		if c.succeeds || c.constructs {
			continue
		}
		cases.Go(func() {
			t.Run(name+"/is ended", func(t *testing.T) {
				s := newStage(t, time.Hour, true)
				call, end := c.prepare(s)
				s.silence()
				result := inBackground(call)
				time.Sleep(2 * quiet)
				require.Empty(t, result, "it did not block")
				began := time.Now()
				require.NoError(t, await(t, "Close returns", inBackground(end)))
				require.Error(t, await(t, "the call ends", result))
				require.Less(t, time.Since(began), closeBound)
			})
		})
	}
}

func TestEveryExportedCallIsKnownToBlockOrNot(t *testing.T) {
	t.Parallel()
	found := commandsOf(t)
	files, err := filepath.Glob("../*.go")
	require.NoError(t, err)
	nested, err := filepath.Glob("../*/*.go")
	require.NoError(t, err)
	for _, path := range append(files, nested...) {
		if !strings.HasSuffix(path, "_test.go") && filepath.Base(filepath.Dir(path)) != "millracetest" { // its calls end the test instead
			found = append(found, exportedCalls(t, path)...)
		}
	}
	assert.ElementsMatch(t, found, append(slices.Collect(maps.Keys(blockingCalls)), neverBlock...),
		"each exported call and each command belongs in blockingCalls or in neverBlock")
}

func exportedCalls(t *testing.T, path string) (names []string) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
	require.NoError(t, err)
	for _, declaration := range file.Decls {
		function, ok := declaration.(*ast.FuncDecl)
		if !ok || !function.Name.IsExported() {
			continue
		}
		name := function.Name.Name
		if function.Recv != nil {
			for node := range ast.Preorder(function.Recv.List[0].Type) {
				if receiver, ok := node.(*ast.Ident); ok {
					name = receiver.Name + "." + name
					break
				}
			}
		}
		if token.IsExported(name) {
			names = append(names, file.Name.Name+"."+name)
		}
	}
	return names
}

// commandsOf returns the command lines that begin with args, as the help lists them.
func commandsOf(t *testing.T, args ...string) (lines []string) {
	line := strings.Join(append([]string{"millrace"}, args...), " ")
	_, help, _ := runCommand(t.Context(), append(slices.Clone(args), "--help")...)
	_, listed, _ := strings.Cut(help, "Available Commands:\n")
	listed, _, _ = strings.Cut(listed, "\n\n")
	if listed == "" || slices.Contains(neverBlock, line) {
		return []string{line}
	}
	for _, command := range regexp.MustCompile(`(?m)^  (\S+)`).FindAllStringSubmatch(listed, -1) {
		lines = append(lines, commandsOf(t, append(slices.Clone(args), command[1])...)...)
	}
	return lines
}
