package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/commit"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// endsTimeout is how long a partition may be without a leader when a job begins.
	endsTimeout = 10 * time.Second
	// probeAfter is how long a claim may stand still before the log is asked whether anything is left.
	probeAfter = 200 * time.Millisecond
	// probeBytes keeps a probe small. The broker still returns one whole batch.
	probeBytes = 64 << 10
	// commitPoll is how often a member that is done looks at the other members' commits.
	commitPoll = 500 * time.Millisecond
)

var errEndLost = errors.New("the log no longer reaches the end that the job began with")

// topicEnds returns the end of every partition.
func topicEnds(ctx context.Context, client sarama.Client, topic string) (map[int32]int64, error) {
	partitions, err := client.Partitions(topic)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, endsTimeout)
	defer cancel()
	return persist(ctx, func() (map[int32]int64, error) { return logread.Ends(client, topic, partitions...) })
}

// persist repeats request until it succeeds, fails for good, or ctx ends.
func persist[T any](ctx context.Context, request func() (T, error)) (T, error) {
	for backoff := retry.NewBackoff(0, time.Second); ; {
		result, err := request()
		if err == nil || !logread.Retriable(err) || !backoff.Wait(ctx.Done()) {
			return result, err
		}
	}
}

// end finds out when all that a topic held at Open is finished.
type end struct {
	topic    *topic
	control  *conn.Client
	progress chan struct{} // is signalled when a claim comes, or has finished

	mu sync.Mutex
	// The ends are taken twice; a partition that is added later has none, and so ends at 0. A member reads up to bounds, and waits
	// for the others only up to offsets. With one set, two members whose requests crossed could each wait for more than the other reads.
	offsets, bounds map[int32]int64
	claims          map[int32]*Claim
}

func newEnd(ctx context.Context, t *topic) (*end, error) {
	control := t.source.hub.control
	offsets, err := topicEnds(ctx, control, t.name)
	bounds := offsets
	if err == nil && t.source.config.Group != "" {
		bounds, err = topicEnds(ctx, control, t.name)
	}
	if err != nil {
		return nil, fmt.Errorf("StopAtEnd needs the topic's end: %w", err)
	}
	return &end{topic: t, control: control, offsets: offsets, bounds: bounds, progress: make(chan struct{}, 1), claims: map[int32]*Claim{}}, nil
}

// awaitEnds returns true when every one of a job's topics is finished, and false at the stop.
// It looks at them all again after an operator's request, which may have rewound a partition that was finished.
func (s *Source) awaitEnds(topics []*topic) bool {
	for before := s.appliedRequests(topics); s.awaitEachEnd(topics); {
		after := s.appliedRequests(topics)
		if maps.Equal(before, after) {
			return s.config.Steering == nil || after != nil
		}
		before = after
	}
	return false
}

func (s *Source) awaitEachEnd(topics []*topic) bool {
	reached := make(chan struct{}, len(topics))
	for _, t := range topics {
		s.hub.workers.Go(func() {
			if t.end.await() {
				reached <- struct{}{}
			}
		})
	}
	for range topics {
		select {
		case <-reached:
		case <-s.stop.Done():
			return false
		}
	}
	return true
}

// watch bounds a claim, before it is filled, and follows it until forget is called.
func (e *end) watch(c *Claim) (forget func()) {
	e.mu.Lock()
	c.buffer.StopAt(e.bounds[c.Partition()], e.topic.source.config.HoldEnd, e.progress)
	e.claims[c.Partition()] = c
	e.mu.Unlock()
	retry.Signal(e.progress)
	e.topic.source.hub.workers.Go(func() { e.crossTail(c) })

	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.claims, c.Partition())
	}
}

// crossTail moves a claim over offsets before its bound that hold no record.
// Standing still only prompts the question; the log answers it.
func (e *end) crossTail(c *Claim) {
	last := commit.None
	for backoff := retry.NewBackoff(probeAfter, time.Second); backoff.Wait(c.Draining()); {
		next, bound, wanted := c.buffer.Awaited()
		if !wanted || next != last {
			last = next
			backoff.Reset()
			continue
		}
		switch exhausted, err := e.exhausted(c.Partition(), next, bound); {
		case exhausted:
			c.buffer.SkipToBound(next, bound)
		case errors.Is(err, errEndLost):
			e.lowerEnd(c, err)
		case err != nil && !retry.Stopped(c.Draining()):
			c.logger.Error("Cannot tell whether the partition has ended; will try again", err, nil)
		}
	}
}

// exhausted reports whether the partition has no record from offset up to end.
func (e *end) exhausted(partition int32, offset, end int64) (bool, error) {
	if offset > end {
		// Another member has read further, unless the offset is of an earlier topic and will be reset.
		newest, err := e.control.GetOffset(e.topic.name, partition, sarama.OffsetNewest)
		return err == nil && offset <= newest, err
	}
	reader := logread.Reader{Client: e.control, Topic: e.topic.name, Partition: partition, Next: offset, End: end, FetchBytes: probeBytes}
	reader.OnDeleted = func(int64) error { return e.topic.source.config.mayReset(offset) } // The filler logs a reset.
	exhausted, err := reader.Exhausted()
	if changed, ok := errors.AsType[*logread.Changed](err); ok && !changed.Replaced {
		return false, fmt.Errorf("%w: %w", errEndLost, err)
	}
	return exhausted, err
}

// lowerEnd acts on errEndLost, or the job would wait for records that are gone.
func (e *end) lowerEnd(c *Claim, cause error) {
	c.logger.Error("The job now ends at the log's present end", cause, nil)
	if err := e.takeAgain(c.Partition(), c); err != nil {
		c.logger.Error("Cannot find the partition's end; will try again", err, nil)
	}
}

// takeAgain asks for the end of a partition whose log has changed. c is its claim, or nil.
func (e *end) takeAgain(partition int32, c *Claim) error {
	ends, err := logread.Ends(e.control, e.topic.name, partition)
	if err == nil {
		e.move(partition, ends[partition], c)
	}
	return err
}

func (e *end) move(partition int32, end int64, c *Claim) {
	e.mu.Lock()
	e.offsets[partition], e.bounds[partition] = end, end
	e.mu.Unlock()
	if c != nil {
		c.buffer.MoveBound(end)
	}
}

// ends returns a copy of the offsets.
func (e *end) ends() map[int32]int64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.offsets)
}

// await returns true when every partition is finished, here or by another member, and false at the stop.
func (e *end) await() bool {
	s := e.topic.source
	unfinished := e.ends()
	ticker := time.NewTicker(commitPoll)
	defer ticker.Stop()
	for len(unfinished) > 0 {
		var err error
		select {
		case <-e.progress:
			_, err = e.dropOwn(unfinished)
		case <-ticker.C:
			// The commits cannot tell of the replays that this member's claims are still to serve.
			early := s.config.HoldEnd && !s.place.Settled(e.topic.name)
			var busy bool
			busy, err = e.dropOwn(unfinished)
			if !busy && !early && err == nil && len(unfinished) > 0 && s.config.Group != "" {
				err = e.dropCommitted(unfinished)
			}
		case <-s.stop.Done():
			return false
		}
		if err != nil && s.stop.Err() == nil {
			e.topic.logger.Error("Cannot tell whether the topic has ended; will try again", err, nil)
		}
	}
	e.topic.logger.Info("Reached the end of the topic", nil)
	return true
}

// dropOwn removes the partitions whose claims are finished, and reports whether a claim is not.
func (e *end) dropOwn(unfinished map[int32]int64) (busy bool, err error) {
	e.mu.Lock()
	claims := maps.Clone(e.claims)
	e.mu.Unlock()
	for partition, c := range claims {
		if _, ok := unfinished[partition]; !ok {
			continue
		}
		position, bound, finished := c.buffer.Finished()
		if finished {
			var failure error
			finished, failure = e.exhausted(partition, position, bound)
			err = errors.Join(err, failure)
		}
		if finished && e.topic.source.config.Transactions != nil { // Until the commit, the outputs are only in memory.
			finished = c.entry.Load().Sync(c.Draining()) == nil
		}
		if finished {
			delete(unfinished, partition)
			if committer := e.topic.source.hub.committer; committer != nil {
				committer.Kick() // Other members may be waiting to see the commit.
			}
		}
		busy = busy || !finished
	}
	return busy, err
}

// dropCommitted removes the partitions that the group's commits show to be finished.
func (e *end) dropCommitted(unfinished map[int32]int64) error {
	partitions := slices.Sorted(maps.Keys(unfinished))
	origins, err := e.topic.start.origins(partitions...)
	if err != nil {
		return err
	}
	ends := e.ends()
	for _, partition := range partitions {
		finished, err := e.exhausted(partition, origins[partition].Offset, ends[partition])
		if errors.Is(err, errEndLost) {
			return errors.Join(err, e.takeAgain(partition, nil))
		}
		if err != nil || !finished {
			return err
		}
		delete(unfinished, partition)
	}
	return nil
}
