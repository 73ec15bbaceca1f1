package tests

import (
	"context"
	"encoding/binary"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/millrace/millrace"
)

// inBackground returns a channel for the call's result.
func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

// answerAgain ends setSilent. The requests that have vanished stay unanswered.
func (w *wire) answerAgain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.silent = false
}

// tappedPublisher has published once, and waits an hour for each answer unless change says otherwise.
func (tp *topic) tappedPublisher(change func(*millrace.PublisherConfig)) (pub *millrace.Publisher, w *wire, logs *logs) {
	tp.t.Helper()
	pub, logs = tp.publisherWith(func(c *millrace.PublisherConfig) {
		c.OverwriteSaramaConfig.Net.ReadTimeout = time.Hour
		w = tapSarama(c.OverwriteSaramaConfig)
		change(c)
	})
	tp.t.Cleanup(func() { w.setDown(true) }) // so that Close need not wait
	until(tp.t, "a first message is written", func() bool { return pub.Publish(tp.name, message.NewMessage("first", nil)) == nil })
	return pub, w, logs
}

func withKey(uuid, key string, size int) *message.Message {
	msg := message.NewMessage(uuid, make([]byte, size))
	millrace.SetKey(msg, []byte(key))
	return msg
}

func withAndWithoutTracer(t *testing.T, test func(*testing.T, millrace.SaramaTracer)) {
	t.Parallel()
	for name, tracer := range map[string]millrace.SaramaTracer{"plain": nil, "traced": millrace.NewOTELSaramaTracer()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, tracer)
		})
	}
}

func TestPublishTimesOutOnSilentBrokersSaysWhatIsUnknownAndRecovers(t *testing.T) {
	withAndWithoutTracer(t, func(t *testing.T, tracer millrace.SaramaTracer) {
		tp := newTopic(t, 1)
		pub, wire, logs := tp.tappedPublisher(func(c *millrace.PublisherConfig) {
			c.Tracer, c.PublishTimeout, c.OverwriteSaramaConfig.Net.ReadTimeout = tracer, time.Second, 5*time.Second
		})
		publish := func(topic string, msg *message.Message) error {
			return await(t, "Publish returns", inBackground(func() error { return pub.Publish(topic, msg) }))
		}
		wire.setSilent()

		err := publish(tp.name, withKey("sent", "k", 1))
		require.ErrorIs(t, err, millrace.ErrOutcomeUnknown)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "the outcome is unknown")
		require.ErrorContains(t, err, "PublishTimeout")
		logs.await("ERROR The publisher is still waiting for the brokers")

		for _, topic := range []string{tp.name, tp.name + "-never-seen"} {
			err = publish(topic, withKey("never sent", "k", 1))
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.NotErrorIs(t, err, millrace.ErrOutcomeUnknown)
			require.ErrorContains(t, err, "not sent")
		}

		wire.answerAgain()
		until(t, "it recovers", func() bool { return publish(tp.name, withKey("later", "k", 1)) == nil })
		written := uuids(tp.written())
		require.NotContains(t, written, "never sent")
		require.Equal(t, "later", written[len(written)-1])
	})
}

func TestOutcomeIsUnknownOnlyForAMessageThatWasOnItsWay(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	pub, wire, _ := tp.tappedPublisher(func(c *millrace.PublisherConfig) { c.OverwriteSaramaConfig.Producer.Retry.Max = 1 })
	require.NotErrorIs(t, pub.Publish(tp.name, withKey("huge", "k", 2<<20)), millrace.ErrOutcomeUnknown)

	wire.setBroken(kmsg.Produce, true)
	require.ErrorIs(t, pub.Publish(tp.name, withKey("broken", "k", 1)), millrace.ErrOutcomeUnknown)
	wire.setBroken(kmsg.Produce, false)
	until(t, "it recovers", func() bool { return pub.Publish(tp.name, withKey("healthy", "k", 1)) == nil })

	wire.setSilent()
	sent := wire.count(kmsg.Produce)
	ctx, cancel := context.WithCancelCause(t.Context())
	result := inBackground(func() error { return pub.PublishContext(ctx, tp.name, withKey("cancelled", "k", 1)) })
	until(t, "it is sent", func() bool { return wire.count(kmsg.Produce) > sent })
	cancel(millrace.ErrMessageTooLarge) // as an errgroup passes on another call's error
	err := await(t, "PublishContext returns", result)
	for _, want := range []error{millrace.ErrOutcomeUnknown, context.Canceled, millrace.ErrMessageTooLarge} {
		require.ErrorIs(t, err, want)
	}
	require.NotErrorIs(t, pub.PublishContext(ctx, tp.name, withKey("late", "other", 1)), millrace.ErrOutcomeUnknown)
}

// delayer holds back the next Produce request, as a slow network does, and delivers it even if its sender has hung up.
type delayer struct {
	armed                    atomic.Bool
	held, release, delivered chan struct{}
}

func newDelayer(t *testing.T) (d *delayer, release func()) {
	d = &delayer{held: make(chan struct{}), release: make(chan struct{}), delivered: make(chan struct{})}
	release = sync.OnceFunc(func() { close(d.release) })
	t.Cleanup(release)
	return d, release
}

func (d *delayer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address) //nolint:noctx // the interface has no context
	if err != nil {
		return nil, err
	}
	return delayedConn{conn, d}, nil
}

type delayedConn struct {
	net.Conn
	delayer *delayer
}

// Write loses every Produce request from the held one until its release.
func (c delayedConn) Write(request []byte) (int, error) {
	d := c.delayer
	if kmsg.Key(binary.BigEndian.Uint16(request[4:])) != kmsg.Produce || !d.armed.Load() {
		return c.Conn.Write(request)
	}
	select {
	case <-d.held:
	default:
		close(d.held)
		go d.deliver(c.RemoteAddr().String(), slices.Clone(request))
	}
	return len(request), nil
}

func (d *delayer) deliver(address string, request []byte) {
	defer close(d.delivered)
	<-d.release
	if conn, err := net.Dial("tcp", address); err == nil { //nolint:noctx // as in Dial
		_, _ = conn.Write(request)
		_, _ = conn.Read(make([]byte, 1)) // the broker has decided
		_ = conn.Close()
	}
}

func TestRequestThatArrivesAfterItsCallFailedIsNotWrittenBehindALaterOne(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"small": 1, "too large to share a batch": 1_500_000} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1, limitOf(2<<20))
			network, release := newDelayer(t)
			pub, _, _ := tp.tappedPublisher(func(c *millrace.PublisherConfig) {
				c.OverwriteSaramaConfig.Net.Proxy.Dialer = network
				c.OverwriteSaramaConfig.Net.ReadTimeout, c.OverwriteSaramaConfig.Producer.Retry.Max = 2*time.Second, 1
			})
			network.armed.Store(true)
			require.ErrorIs(t, pub.Publish(tp.name, withKey("delayed", "k", 1)), millrace.ErrOutcomeUnknown)
			network.armed.Store(false)
			require.NoError(t, pub.Publish(tp.name, withKey("later", "k", size)))
			release()
			await(t, "the broker has the delayed request", network.delivered)
			require.Equal(t, []string{"first", "later"}, uuids(tp.written()))
		})
	}
}

// With a Flush.Frequency the large message takes another of sarama's producers, which knows nothing of the first one's back-off.
func TestMessageThatWasGivenUpIsNotWrittenBehindALaterOneOfItsKey(t *testing.T) {
	withAndWithoutTracer(t, func(t *testing.T, tracer millrace.SaramaTracer) {
		tp := newTopic(t, 1, limitOf(2<<20))
		ctx, cancel := context.WithCancel(t.Context())
		resume := make(chan struct{})
		pub, wire, _ := tp.tappedPublisher(func(c *millrace.PublisherConfig) {
			c.Tracer, c.OverwriteSaramaConfig.Producer.Flush.Frequency = tracer, time.Millisecond
			c.OverwriteSaramaConfig.Producer.Retry.BackoffFunc = func(int, int) time.Duration {
				cancel()
				<-resume
				return 0
			}
		})
		wire.setBroken(kmsg.Produce, true)
		require.ErrorIs(t, pub.PublishContext(ctx, tp.name, withKey("given up", "k", 1)), context.Canceled)
		wire.setBroken(kmsg.Produce, false)

		later := inBackground(func() error { return pub.Publish(tp.name, withKey("later", "k", 1_500_000)) })
		require.NoError(t, pub.Publish(tp.name, withKey("other key", "other", 1_500_000)))
		time.Sleep(quiet)
		close(resume)
		require.NoError(t, await(t, "Publish returns", later))
		require.NoError(t, pub.Close())
		require.Equal(t, []string{"first", "other key", "given up", "later"}, uuids(tp.written()))
	})
}

func TestMessagesThatWereGivenUpDoNotPileUp(t *testing.T) {
	withAndWithoutTracer(t, func(t *testing.T, tracer millrace.SaramaTracer) {
		tp := newTopic(t, 1)
		pub, wire, _ := tp.tappedPublisher(func(c *millrace.PublisherConfig) { c.Tracer = tracer })
		wire.setSilent()
		const size, calls = 500_000, 150
		msg := numbered(1, size, 0)[0]
		for range calls {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
			require.ErrorIs(t, pub.PublishContext(ctx, tp.name, msg), context.DeadlineExceeded)
			cancel()
		}
		wire.answerAgain()
		wire.setDown(true) // so that sarama need not wait for the lost answer
		wire.setDown(false)
		require.NoError(t, pub.Close())
		sub, _ := newSubscriber(t, tp.config(plain))
		ends, err := sub.PartitionOffset(tp.name)
		require.NoError(t, err)
		require.Less(t, ends[0]*size, int64(34<<20))
	})
}

// It is not parallel, so that it can tell which goroutines are the Publisher's.
func TestPublisherCloseEndsBlockedCallsAndLeavesNothing(t *testing.T) {
	tp := newTopic(t, 4)
	before := goleak.IgnoreCurrent()
	plainPub, plainWire, _ := tp.tappedPublisher(func(*millrace.PublisherConfig) {})
	tracedPub, tracedWire, _ := tp.tappedPublisher(func(c *millrace.PublisherConfig) { c.Tracer = millrace.NewOTELSaramaTracer() })

	var calls, closes []<-chan error
	for pub, wire := range map[*millrace.Publisher]*wire{plainPub: plainWire, tracedPub: tracedWire} {
		wire.setSilent()
		sent := wire.count(kmsg.Produce)
		calls = append(calls, inBackground(func() error { return pub.Publish(tp.name, numbered(20_000, 1000, 50)...) }))
		until(t, "it is sent", func() bool { return wire.count(kmsg.Produce) > sent })
		closes = append(closes, inBackground(pub.Close))
	}
	began := time.Now()
	for i := range calls {
		require.NoError(t, await(t, "Close returns", closes[i]))
		err := await(t, "Publish returns", calls[i])
		require.ErrorIs(t, err, millrace.ErrOutcomeUnknown)
		require.ErrorContains(t, err, "publisher closed")
	}
	require.Less(t, time.Since(began), 30*time.Second)
	require.Zero(t, plainWire.sockets()+tracedWire.sockets())
	goleak.VerifyNone(t, before)
}

func TestPublisherCloseWaitsForASlowHealthySend(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	seen := make(chan struct{}, 2)
	pub, _, _ := tp.tappedPublisher(func(c *millrace.PublisherConfig) {
		c.OverwriteSaramaConfig.Producer.Flush.Frequency = 2 * time.Second
		c.OverwriteSaramaConfig.Producer.Interceptors = []sarama.ProducerInterceptor{onSend(func(*sarama.ProducerMessage) { seen <- struct{}{} })}
	})
	<-seen
	result := inBackground(func() error { return pub.Publish(tp.name, withKey("slow", "k", 1)) })
	await(t, "sarama has it", seen)
	require.NoError(t, pub.Close())
	require.NoError(t, await(t, "Publish returns", result))
	require.Equal(t, []string{"first", "slow"}, uuids(tp.written()))
}

type onSend func(*sarama.ProducerMessage)

func (f onSend) OnSend(record *sarama.ProducerMessage) { f(record) }
