package demo

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
)

// silence is how long a run waits for its next message before it counts the rest as lost.
const silence = 10 * time.Second

type result struct {
	model                        way
	perSecond                    float64
	mostInFlight, lost, repeated int
}

// measure reads the topic in a new group. Only the model differs from run to run.
func (d *demo) measure(ctx context.Context, model way) (result, error) {
	logger := &lastError{}
	sub, err := millrace.NewSubscriber(millrace.SubscriberConfig{
		Brokers:               d.brokers,
		ConsumerGroup:         d.group(model),
		ConsumerModel:         model.model,
		OverwriteSaramaConfig: saramaConfig(),
	}, logger)
	if err != nil {
		return result{}, err
	}
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		return result{}, err
	}

	run, stop := context.WithCancel(ctx)
	defer stop()
	silent := time.AfterFunc(silence, stop)
	defer silent.Stop()
	progress := newProgress(d.status, model.String())
	defer progress.End()

	t := tally{seen: map[string]bool{}}
	handle := func(ctx context.Context, msgs []*message.Message) error {
		t.begin(len(msgs))
		time.Sleep(handlerTime)
		for _, msg := range msgs {
			if t.finish(msg.UUID) == messages {
				stop()
			}
			progress.Step()
		}
		silent.Reset(silence)
		return ctx.Err()
	}
	if model.batchHandler {
		millrace.AddBatchHandler(router, "demo", d.topic, sub, handle)
	} else {
		router.AddConsumerHandler("demo", d.topic, sub, func(msg *message.Message) error { return handle(msg.Context(), []*message.Message{msg}) })
	}
	if err := errors.Join(router.Run(run), sub.Close(), context.Cause(ctx)); err != nil {
		return result{}, err
	}

	r := t.result(model)
	if err := logger.get(); r.lost > 0 && err != nil {
		return r, fmt.Errorf("no message for %v: %w", silence, err)
	}
	return r, nil
}

// tally counts what the handler sees.
type tally struct {
	mu                               sync.Mutex
	seen                             map[string]bool
	first, last                      time.Time
	inFlight, mostInFlight, repeated int
}

func (t *tally) begin(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.first.IsZero() {
		t.first = time.Now()
	}
	t.inFlight += n
	t.mostInFlight = max(t.mostInFlight, t.inFlight)
}

// finish returns how many different messages have been handled.
func (t *tally) finish(uuid string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = time.Now()
	t.inFlight--
	if t.seen[uuid] {
		t.repeated++
	}
	t.seen[uuid] = true
	return len(t.seen)
}

func (t *tally) result(model way) result {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := result{model: model, mostInFlight: t.mostInFlight, lost: messages - len(t.seen), repeated: t.repeated}
	if len(t.seen) > 0 {
		r.perSecond = float64(len(t.seen)) / t.last.Sub(t.first).Seconds()
	}
	return r
}

// lastError is a logger that keeps the last error, to explain a run that stalls.
type lastError struct {
	watermill.NopLogger
	mu  sync.Mutex
	err error
}

func (l *lastError) Error(text string, err error, _ watermill.LogFields) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = fmt.Errorf("%s: %w", text, err)
}

func (l *lastError) With(watermill.LogFields) watermill.LoggerAdapter { return l }

func (l *lastError) get() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}
