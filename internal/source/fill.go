package source

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// lentBytes limits the responses that a Subscriber or a Snapshot keeps for the sake of their large values.
func (c Config) lentBytes() int { return c.MaxBufferedBytes / 2 }

// filler fetches the records of a subscription's claims, in the same way with and without a group.
type filler struct {
	source  *Source
	tracing *tracing

	mu     sync.Mutex
	latest map[offsets.TopicPartition]chan struct{} // holds what is closed when the filling of a partition's latest claim has ended
}

func newFiller(s *Source) *filler {
	s.hub.fetcher.Lender().SetLimit(s.config.lentBytes())
	return &filler{source: s, tracing: newTracing(s), latest: map[offsets.TopicPartition]chan struct{}{}}
}

// start fills c in the background until it drains. It begins when the filling of the partition's last claim has ended.
func (f *filler) start(c *Claim) {
	partition, done := c.grant.TopicPartition, make(chan struct{})
	f.mu.Lock()
	previous := f.latest[partition]
	f.latest[partition] = done
	f.mu.Unlock()

	f.source.hub.workers.Go(func() {
		if previous != nil {
			<-previous
		}
		f.fill(c)
		close(done)

		f.mu.Lock()
		defer f.mu.Unlock()
		if f.latest[partition] == done {
			delete(f.latest, partition)
		}
	})
}

// fill runs one stream after another, until the claim drains.
func (f *filler) fill(c *Claim) {
	defer f.tracing.enter(c)()
	// A doubt about the log is kept until it is settled, since a new stream could begin at an offset that a new log has too.
	var doubt error
	for backoff := f.source.config.backoff(); !retry.Stopped(c.Draining()); {
		var err error
		if doubt == nil {
			err = f.stream(c)
			if errors.Is(err, sarama.ErrOffsetOutOfRange) || errors.Is(err, fetch.ErrOtherLog) {
				doubt = err
			}
		}
		if doubt != nil {
			err = c.topic.settle(c, doubt)
			if err == nil || errors.Is(err, logread.ErrBrokerBehind) {
				doubt = nil
			}
		}
		if err == nil {
			backoff.Reset()
		} else if !retry.Stopped(c.Draining()) {
			c.logger.Error("Cannot fetch; will try again", err, nil)
			pause := backoff.Next()
			c.fail(err, pause)
			retry.Sleep(pause, c.Draining())
		}
	}
}

// stream fetches from where the claim has come to, until the claim's buffer closes its inlet or the fetches cannot go on.
func (f *filler) stream(c *Claim) (err error) {
	ctx, cancel := context.WithCancelCause(c.draining)
	defer cancel(nil)
	in := &receiver{claim: c, inlet: c.buffer.Open(cancel)}
	if f.tracing.needed() {
		err = f.streamTraced(ctx, in)
	} else {
		stream := f.open(in, in)
		in.inlet.Connect(stream.Request)
		err = stream.Run(ctx)
	}
	if cause := context.Cause(ctx); errors.Is(cause, fetch.ErrOtherLog) {
		err = cause
	}
	if err != nil {
		in.inlet.Fail()
	}
	return err
}

// open returns a stream for in's inlet, whose records go to reader.
func (f *filler) open(in *receiver, reader fetch.Reader) *fetch.Stream {
	return f.source.hub.fetcher.Open(in.claim.grant.TopicPartition, in.inlet.Log, in.inlet.Offset, in.inlet.Bound, reader)
}

// receiver is a claim as one stream's fetch.Reader.
type receiver struct {
	claim *Claim
	inlet *claim.Inlet
}

// Put implements fetch.Reader.
func (r *receiver) Put(fetched fetch.Fetched) {
	r.claim.recovered()
	r.inlet.Put(fetched, nil)
}

// Failed implements fetch.Reader.
func (r *receiver) Failed(err error, pause time.Duration) {
	r.claim.logger.Error("Fetch failed; will try again", err, nil)
	r.claim.fail(err, pause)
}

// Check implements fetch.Reader. It goes through the control client, where it need not wait behind an idle fetch.
func (r *receiver) Check(log offsets.Log, leaderEpoch int32) error {
	control, topic, partition := r.claim.topic.source.hub.control, r.claim.Topic(), r.claim.Partition()
	if _, known, err := control.LeaderAndEpoch(topic, partition); err == nil && known != leaderEpoch {
		_ = control.RefreshMetadata(topic) // Compare reports a failure.
	}
	log, err := logread.Compare(control, topic, partition, log)
	if _, changed := errors.AsType[*logread.Changed](err); changed {
		return fetch.ErrOtherLog
	}
	if err == nil && log.NeedsCheck(leaderEpoch) { // The two clients have heard of different leaders.
		return sarama.ErrUnknownLeaderEpoch
	}
	return err
}
