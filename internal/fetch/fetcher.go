// Package fetch reads a topic's partitions with sarama's fetch requests.
//
// sarama's partition consumer would do, but it counts records and not bytes, passes each
// through a channel, and lets one that is read slowly hold up the broker's other partitions.
// Here a partition is in a request only while its reader asks for more.
package fetch

import (
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// mostBytes caps a response, which takes about three times its size while it is decoded.
	// The partitions that are behind share it, down to fewestBytes each.
	mostBytes, fewestBytes = 32 << 20, 64 << 10
	// shortestWait is the least time that a broker is asked to wait for records.
	shortestWait = 5 * time.Millisecond

	// A fetch names its topic only by name, so the broker is asked for the topic's id after it has answered. That is
	// left out for identifyRecords after the last time; for an answer with no records, for identifyIdle.
	identifyRecords, identifyIdle = 25 * time.Millisecond, 5 * time.Second
)

// Fetcher has one request at a time with each broker, for all the streams that read from it.
type Fetcher struct {
	client  *conn.Client
	config  *sarama.Config
	topic   string
	running sync.WaitGroup
	habit   habit

	mu    sync.Mutex
	lines map[*sarama.Broker]*line
}

// line is the fetching from one broker. It lasts while it has routes.
type line struct {
	broker *sarama.Broker
	wake   chan struct{} // signalled when a route asks for more, comes or goes

	// Guarded by Fetcher.mu.
	routes   map[int32]*route // by partition, as a response is
	joinedAt time.Time        // when a route last came

	// The line's goroutine's own: which topic the broker had, and when it was asked.
	topic        offsets.Topic
	identifiedAt time.Time
}

// route is a stream's place on a line, until the first fault.
type route struct {
	stream *Stream
	line   *line
	epoch  int32      // the leader's
	ended  chan error // has room for the one fault

	answeredAt time.Time // the line's goroutine's own
}

// New returns a Fetcher whose requests end when client's connections are closed.
func New(client *conn.Client, topic string) *Fetcher {
	return &Fetcher{client: client, config: client.Config(), topic: topic, lines: map[*sarama.Broker]*line{}}
}

// Wait returns when the last request is over. Every Stream's Run must have returned.
func (f *Fetcher) Wait() { f.running.Wait() }

// NewRequest returns an empty request in the newest version that config allows, up to newest.
func NewRequest(config *sarama.Config, newest int16) *sarama.FetchRequest {
	request := &sarama.FetchRequest{Isolation: config.Consumer.IsolationLevel, SessionEpoch: -1, RackID: config.RackID}
	for _, v := range []struct {
		since   sarama.KafkaVersion
		version int16
	}{
		{sarama.V0_9_0_0, 1}, {sarama.V0_10_0_0, 2},
		{sarama.V0_10_1_0, 3}, // the first batch comes whole, whatever its size
		{sarama.V0_11_0_0, 5}, // headers and transactions
		{sarama.V2_0_0_0, 8},  // a throttled request is answered at once
		{sarama.V2_1_0_0, 10}, // zstd, and leader epochs
		{sarama.V2_3_0_0, 11}, // reading from a follower
	} {
		if config.Version.IsAtLeast(v.since) && v.version <= newest {
			request.Version = v.version
		}
	}
	return request
}

func (f *Fetcher) join(broker *sarama.Broker, r *route) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l := f.lines[broker]
	if l == nil {
		l = &line{broker: broker, wake: make(chan struct{}, 1), routes: map[int32]*route{}}
		f.lines[broker] = l
		f.running.Go(func() { f.serve(l) })
	}
	r.line, l.routes[r.stream.partition], l.joinedAt = l, r, time.Now()
	r.stream.route.Store(r)
	retry.Signal(l.wake)
}

func (f *Fetcher) leave(r *route) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(r.line.routes, r.stream.partition)
	retry.Signal(r.line.wake)
}

func (f *Fetcher) serve(l *line) {
	var (
		packer packer
		asked  []*route
	)
	for open := true; open; clear(asked) {
		var wait time.Duration
		if asked, wait, open = f.collect(l, asked[:0]); len(asked) > 0 {
			f.fetch(l, asked, wait, &packer)
		} else if open {
			<-l.wake
		}
	}
}

// collect returns the routes that ask for more, and how long the broker may wait for records. It closes a line that has no route.
//
// A route that comes or asks meanwhile must wait as long. That is likely soon after one has come or stopped asking, so then the wait is short.
func (f *Fetcher) collect(l *line, asked []*route) (_ []*route, wait time.Duration, open bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(l.routes) == 0 {
		delete(f.lines, l.broker)
		return nil, 0, false
	}
	changedAt := l.joinedAt
	for _, r := range l.routes {
		if r.stream.wanted.Load() && r.stream.route.Load() == r {
			asked = append(asked, r)
		} else if r.answeredAt.After(changedAt) {
			changedAt = r.answeredAt
		}
	}
	return asked, min(f.config.Consumer.MaxWaitTime, max(shortestWait, time.Since(changedAt)/4)), true
}

func (f *Fetcher) request(asked []*route, wait time.Duration) *sarama.FetchRequest {
	request := NewRequest(f.config, 11)
	request.MinBytes, request.MaxWaitTime, request.MaxBytes = f.config.Consumer.Fetch.Min, int32(wait.Milliseconds()), mostBytes
	behind := 0
	for _, r := range asked {
		if r.stream.behind.Load() {
			behind++
		}
	}
	share := min(f.config.Consumer.Fetch.Default, int32(max(mostBytes/max(behind, 1), fewestBytes)))
	for _, r := range asked {
		offset, size, leaderOnly := r.stream.plan(share)
		if leaderOnly {
			request.RackID = "" // or the leader would name the same replica again
		}
		request.AddBlock(f.topic, r.stream.partition, offset, size, r.epoch)
		request.MaxBytes = max(request.MaxBytes, size)
	}
	request.MaxBytes = min(request.MaxBytes, f.config.Consumer.Fetch.MaxBytes)
	return request
}

func (f *Fetcher) fetch(l *line, asked []*route, wait time.Duration, packer *packer) {
	began := time.Now()
	response, err := l.broker.Fetch(f.request(asked, wait))
	if err == nil && response.ErrorCode != 0 {
		err = sarama.KError(response.ErrorCode)
	}
	if err != nil {
		_ = l.broker.Close() // sarama keeps a connection that has timed out
	} else {
		err = f.identify(l, asked, response)
	}
	if err != nil {
		for _, r := range asked {
			r.end(err)
		}
		return
	}

	moved, now := false, time.Now()
	for _, r := range asked {
		if block := response.GetBlock(f.topic, r.stream.partition); block != nil { // a throttled answer has none
			delete(response.Blocks[f.topic], r.stream.partition) // so that it is collected while the next is packed
			moved = r.stream.receive(r, block, packer) || moved
			r.answeredAt = now
		}
	}
	if !moved { // no busy loop, should the broker answer at once with nothing
		time.Sleep(min(wait/2, 4*shortestWait) - time.Since(began))
	}
}

// identify makes sure that the line's topic is the one that a response is from.
func (f *Fetcher) identify(l *line, asked []*route, response *sarama.FetchResponse) (err error) {
	age, due := time.Since(l.identifiedAt), false
	for _, r := range asked {
		if block := response.GetBlock(f.topic, r.stream.partition); block != nil && block.Err == sarama.ErrNoError {
			due = due || r.answeredAt.IsZero() || age > identifyIdle || age > identifyRecords && len(block.RecordsSet) > 0
		}
	}
	if due {
		l.identifiedAt = time.Now()
		l.topic, err = f.client.Identify(l.broker, f.topic, 0)
	}
	return err
}

// end takes the route out of the requests, and tells its stream why.
func (r *route) end(err error) {
	if r.stream.route.CompareAndSwap(r, nil) {
		r.ended <- err
	}
}
