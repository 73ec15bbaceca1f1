// Package fetch reads partitions with sarama's fetch requests.
//
// sarama's partition consumer would do, but it counts records and not bytes, passes each
// through a channel, and lets one that is read slowly hold up the broker's other partitions.
// Here a partition is in a request only while its reader asks for more.
package fetch

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// shortestWait is the least time that a broker is asked to wait for records.
	shortestWait = 5 * time.Millisecond
	// longestAbsence is the most that it is asked to wait while a stream is left out, whose reader may have little in hand when it asks again.
	longestAbsence = 500 * time.Millisecond
)

// Fetcher has one request at a time with each broker, for all the streams that read from it, of whatever topic. In a backlog it has two.
type Fetcher struct {
	client  *conn.Client
	config  *sarama.Config
	lender  Lender
	running sync.WaitGroup

	mu         sync.Mutex
	lines      map[way]*line
	habits     map[string]*habit // is keyed by topic
	expectedAt time.Time         // is when expect was last called
}

// way names a line.
type way struct {
	broker *sarama.Broker
	spare  bool // says that the line has a connection of its own
}

// line is the fetching over one connection. It has a goroutine, and lasts while it has routes.
type line struct {
	way
	wake  chan struct{} // is signalled when a route asks for more, comes or goes
	heard atomic.Bool   // says that the broker has answered on a spare line

	// These are guarded by Fetcher.mu.
	routes   map[*route]struct{}
	joinedAt time.Time // is when a route last came

	// These are the goroutine's own.
	connection *sarama.Broker
	backlogs   int // counts the routes that have shown one
	packer     Packer
	most       int32                             // is the most that the next request asks for in all
	share      int32                             // is the most that the next request asks of a partition
	trip       time.Duration                     // is the shortest time that an answer has taken
	turns      map[offsets.TopicPartition]*route // is scratch space for collect
}

// route is a stream's place on a line, until the first fault.
type route struct {
	stream   *Stream
	line     *line
	epoch    int32      // is the leader's
	ended    chan error // has room for the one fault
	joinedAt time.Time
	heavyAt  time.Time // is when an answer last showed a backlog, and is guarded by the stream's mutex

	// These are the line's goroutine's own.
	askedAt, answeredAt time.Time
	topic               offsets.Topic // is the one that the broker had at identifiedAt
	identifiedAt        time.Time
}

// New returns a Fetcher whose requests end when client's connections are closed.
func New(client *conn.Client) *Fetcher {
	return &Fetcher{client: client, config: client.Config(), lines: map[way]*line{}, habits: map[string]*habit{}}
}

// Lender returns what decides whether large values stay in their responses. None do until it is given a limit.
func (f *Fetcher) Lender() *Lender { return &f.lender }

// Wait returns when the last request is over. Every Stream's Run must have returned.
func (f *Fetcher) Wait() { f.running.Wait() }

func (f *Fetcher) habitOf(topic string) *habit {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.habits[topic] == nil {
		f.habits[topic] = &habit{}
	}
	return f.habits[topic]
}

// expect shortens every line's waits, because a stream is about to look for its leader. sarama
// does that on the same connections, and first waits for the request on each of them in turn.
func (f *Fetcher) expect() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.expectedAt = time.Now()
}

func (f *Fetcher) join(w way, r *route) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l := f.lines[w]
	if l == nil {
		l = &line{way: w, connection: w.broker, trip: time.Second, wake: make(chan struct{}, 1), routes: map[*route]struct{}{}, turns: map[offsets.TopicPartition]*route{}}
		f.lines[w] = l
		f.running.Go(func() { f.serve(l) })
	}
	r.line, r.joinedAt = l, time.Now()
	l.routes[r], l.joinedAt = struct{}{}, r.joinedAt
	r.stream.route.Store(r)
	retry.Signal(l.wake)
}

func (f *Fetcher) leave(r *route) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(r.line.routes, r)
	retry.Signal(r.line.wake)
}

// serve sends a line's requests, for as long as it has routes.
func (f *Fetcher) serve(l *line) {
	if l.spare {
		var release func()
		l.connection, release = f.client.Spare(l.broker)
		defer release()
		_, err := f.client.Describe(l.connection, nil) // A failure shows again in the first fetch.
		l.heard.Store(err == nil)
	}
	var asked []*route
	for open := true; open; clear(asked) {
		var wait time.Duration
		asked, wait, open = f.collect(l, asked[:0])
		if len(asked) > 0 {
			f.fetch(l, asked, wait)
		} else if open {
			<-l.wake
		}
	}
}

// collect returns the routes for the next request, and how long the broker may wait for records. It closes a line that has no route.
//
// A route that comes or asks during that wait must sit it out. That is likely
// soon after one has come or has stopped asking, so then the wait is short.
//
// A request can name a partition only once. So two subscriptions without a group that read the same partition take turns.
func (f *Fetcher) collect(l *line, asked []*route) (_ []*route, wait time.Duration, open bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(l.routes) == 0 {
		delete(f.lines, l.way)
		return nil, 0, false
	}
	defer clear(l.turns)
	now, changedAt, longest := time.Now(), l.joinedAt, f.config.Consumer.MaxWaitTime
	if f.expectedAt.After(changedAt) {
		changedAt = f.expectedAt
	}
	behind := int32(0)
	for r := range l.routes {
		if r.stream.behind.Load() {
			behind++
		}
		if !r.stream.wanted.Load() || r.stream.route.Load() != r {
			if r.answeredAt.After(changedAt) {
				changedAt = r.answeredAt
			}
			if !r.stream.finished.Load() {
				longest = min(longest, longestAbsence)
			}
			continue
		}
		rival := l.turns[r.stream.partition]
		if rival != nil && (r.stream.behind.Load() || rival.stream.behind.Load() || r.stream.end.Load() != rival.stream.end.Load()) {
			changedAt = now // The one that is left out may have records waiting.
		}
		if rival == nil || r.askedAt.Before(rival.askedAt) {
			l.turns[r.stream.partition] = r
		}
	}
	for _, r := range l.turns {
		asked = append(asked, r)
	}
	l.most = mostBytes
	if f.lines[way{l.broker, !l.spare}] != nil {
		l.most /= 2
	}
	l.share = min(f.config.Consumer.Fetch.Default, max(l.most/max(behind, 1), fewestBytes))
	asked = l.ration(asked)
	if len(asked) < len(l.turns) {
		changedAt = now
	}
	for _, r := range asked {
		r.askedAt = now
	}
	return asked, min(longest, max(shortestWait, now.Sub(changedAt)/4)), true
}

// end takes the route out of the requests, and tells its stream why.
func (r *route) end(err error) {
	if r.stream.route.CompareAndSwap(r, nil) {
		r.ended <- err
	}
}
