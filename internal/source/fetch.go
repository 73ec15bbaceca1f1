package source

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// fetcher fills claims, in the same way with and without a group.
type fetcher struct {
	source  *Source
	client  *conn.Client
	streams *fetch.Fetcher
	tracing *tracing

	mu    sync.Mutex
	feeds map[int32]chan struct{} // closed when the partition's latest feed has ended
}

func newFetcher(s *Source) (*fetcher, error) {
	client, err := s.config.newClient()
	if err != nil {
		return nil, err
	}
	return &fetcher{
		source: s, client: client, streams: fetch.New(client, s.config.Topic),
		tracing: newTracing(s.config, client), feeds: map[int32]chan struct{}{},
	}, nil
}

// feed fills c in the background until it drains. It begins when the partition's last feed has ended.
func (f *fetcher) feed(c *Claim) {
	done := make(chan struct{})
	f.mu.Lock()
	previous := f.feeds[c.partition]
	f.feeds[c.partition] = done
	f.mu.Unlock()

	f.source.workers.Go(func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		f.fill(c)
	})
}

func (f *fetcher) fill(c *Claim) {
	var doubt error // about the log; kept until it is settled, since a new stream could begin at an offset that a new log has
	for backoff := f.source.backoff(); !retry.Stopped(c.Draining()); {
		var err error
		if doubt == nil {
			err = f.stream(c)
			if errors.Is(err, sarama.ErrOffsetOutOfRange) || errors.Is(err, fetch.ErrOtherLog) {
				doubt = err
			}
		}
		if doubt != nil {
			err = f.source.settle(c, doubt)
			if err == nil || errors.Is(err, logread.ErrBrokerBehind) {
				doubt = nil
			}
		}
		if err == nil {
			backoff.Reset()
		} else if !retry.Stopped(c.Draining()) {
			c.logger.Error("Cannot fetch; will try again", err, nil)
			pause := backoff.Next()
			f.source.fail(c, err, pause)
			retry.Sleep(pause, c.Draining())
		}
	}
}

// stream fetches from where the claim has come to, until the claim cuts that or it cannot go on.
func (f *fetcher) stream(c *Claim) (err error) {
	from := c.openStream()
	defer from.cancel(nil)
	in := &inlet{ctx: from.ctx, source: f.source, claim: c}
	if f.tracing.needed() {
		err = f.streamTraced(in, from)
	} else {
		stream := f.streams.Open(c.partition, from.log, from.offset, from.bound, in)
		c.connect(from.ctx, stream.Request)
		err = stream.Run(from.ctx)
	}
	if cause := context.Cause(from.ctx); errors.Is(cause, fetch.ErrOtherLog) {
		err = cause
	}
	if err == nil {
		return nil
	}
	c.admitAll()
	return err
}

// inlet is a claim as one stream's fetch.Reader.
type inlet struct {
	ctx    context.Context // ends when the stream's records are no longer wanted
	source *Source
	claim  *Claim
}

func (in *inlet) Put(fetched fetch.Fetched) {
	in.source.health.recovered(in.claim)
	in.claim.put(in.ctx, fetched, nil)
}

func (in *inlet) Failed(err error, pause time.Duration) {
	in.claim.logger.Error("Fetch failed; will try again", err, nil)
	in.source.fail(in.claim, err, pause)
}

// Check goes through the control client, where it need not wait behind an idle fetch.
func (in *inlet) Check(log offsets.Log, leaderEpoch int32) error {
	s := in.source
	if _, known, err := s.control.LeaderAndEpoch(s.config.Topic, in.claim.partition); err == nil && known != leaderEpoch {
		_ = s.control.RefreshMetadata(s.config.Topic) // Compare reports a failure
	}
	log, err := logread.Compare(s.control, s.config.Topic, in.claim.partition, log)
	if _, changed := errors.AsType[*logread.Changed](err); changed {
		return fetch.ErrOtherLog
	}
	if err == nil && log.NeedsCheck(leaderEpoch) { // the two clients have heard of different leaders
		return sarama.ErrUnknownLeaderEpoch
	}
	return err
}
