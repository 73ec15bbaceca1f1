package source

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// The ends are asked for every watchedPoll until watchFor after someone has looked, and otherwise every unwatchedPoll.
	watchedPoll, unwatchedPoll = time.Second, 5 * time.Second
	watchFor                   = 2 * time.Minute
	// slowAnswer is how long that request may take before the brokers count as lost.
	slowAnswer = 5 * time.Second
	// anyTopic is the key of a failure that concerns every subscription.
	anyTopic = ""
)

// watcher keeps the ends of all a hub's claims fresh, since a full claim fetches nothing. That also tests the brokers.
type watcher struct {
	client *conn.Client
	poll   chan struct{} // is signalled when someone begins to look

	mu          sync.Mutex
	claims      map[*Claim]struct{}
	failures    map[string]error // holds, by topic, the failures of the last poll that the one before it had too
	askingSince time.Time        // is zero between two polls
	lookedAt    time.Time
}

func newWatcher(client *conn.Client) *watcher {
	return &watcher{client: client, poll: make(chan struct{}, 1), claims: map[*Claim]struct{}{}}
}

// add watches a claim until remove is called.
func (w *watcher) add(c *Claim) (remove func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.claims[c] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.claims, c)
	}
}

// look notes that someone reads the lag or the health, which are then kept fresher.
func (w *watcher) look() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.lookedAt) > watchFor {
		retry.Signal(w.poll)
	}
	w.lookedAt = time.Now()
}

// err returns why the brokers of some claims cannot be used, or nil.
func (w *watcher) err(claims []*Claim) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range claims {
		if err := w.failures[c.Topic()]; err != nil {
			return fmt.Errorf("topic %s: %w", c.Topic(), err)
		}
	}
	if !w.askingSince.IsZero() && time.Since(w.askingSince) > slowAnswer {
		return fmt.Errorf("no answer for %v", slowAnswer)
	}
	return w.failures[anyTopic]
}

// run polls until stop is closed.
func (w *watcher) run(stop <-chan struct{}) {
	var last map[string]error
	for pause := watchedPoll; ; {
		select {
		case <-time.After(pause):
		case <-w.poll:
		case <-stop:
			return
		}
		w.mu.Lock()
		claims := slices.Collect(maps.Keys(w.claims))
		w.askingSince = time.Now()
		w.mu.Unlock()

		failures := w.refresh(claims)

		w.mu.Lock()
		w.askingSince, w.failures = time.Time{}, maps.Clone(failures)
		// A single failure may be only a leader that has moved.
		maps.DeleteFunc(w.failures, func(topic string, _ error) bool { return last[topic] == nil })
		last, pause = failures, watchedPoll
		if len(failures) == 0 && time.Since(w.lookedAt) > watchFor {
			pause = unwatchedPoll
		}
		w.mu.Unlock()

		if failed := slices.Sorted(maps.Keys(failures)); len(failed) > 0 && len(claims) > 0 {
			_ = w.client.RefreshMetadata(failed...) // A leader may have moved. The next poll shows a failure.
		}
	}
}

// refresh asks for the claims' ends, with one request to each broker, and returns the failures by topic.
func (w *watcher) refresh(claims []*Claim) map[string]error {
	if len(claims) == 0 {
		if _, err := w.client.Lookup(conn.Question{}); err != nil {
			return map[string]error{anyTopic: err}
		}
		return nil
	}

	// sarama would look for each missing leader with all its retries, and the other topics would wait.
	partitions, byTopic, leaderless := map[string][]int32{}, map[*topic][]*Claim{}, map[string]error{}
	for _, c := range claims {
		if w.client.PartitionNotReadable(c.Topic(), c.Partition()) {
			leaderless[c.Topic()] = fmt.Errorf("partition %d has no leader, or is missing or denied: %w", c.Partition(), sarama.ErrLeaderNotAvailable)
			continue
		}
		partitions[c.Topic()], byTopic[c.topic] = append(partitions[c.Topic()], c.Partition()), append(byTopic[c.topic], c)
	}
	ends, failures := conn.Ends(w.client, partitions)
	maps.Copy(failures, leaderless)
	for t, own := range byTopic {
		for _, c := range own {
			if end, ok := ends[t.name][c.Partition()]; ok {
				c.buffer.NoteEnd(end)
			}
		}
		// A check would cut a traced stream, and drop the records that wait for the tracer. The stream notices a change behind them.
		if failures[t.name] == nil && !t.source.filler.tracing.needed() {
			t.checkLogs(own)
		}
	}
	return failures
}
