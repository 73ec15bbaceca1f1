// Package store reads and writes the control topic.
//
// Its first partition has the orders, requests and answers, which every member follows. The reports are in the
// second, if there is one, so that only operators read them.
package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/control/internal/board"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/steer"
	"github.com/millrace/millrace/internal/tasks"
)

const (
	ordersPartition = 0
	// gather lets a burst of answers share one reading.
	gather = 2 * time.Millisecond
)

var errReplaced = errors.New("the topic was deleted or recreated")

// Config describes a control topic.
type Config struct {
	statelog.Config
	Topic       string
	CreateTopic bool
}

// View is the orders' partition as far as it has been read.
type View struct {
	Board *board.Board
	Read  steer.Place
	// Exists says that the topic was there at the last reading. Err is that reading's failure, or nil.
	Exists bool
	Err    error
	// Changed is closed after the next reading that has met a record, or has another result.
	Changed <-chan struct{}
}

// Log keeps a Board up with the control topic. It connects at its first use, and is safe for concurrent use.
type Log struct {
	config Config
	tasks  *tasks.Group
	client *statelog.Client
	start  func()

	syncing   tasks.Lock // guards the next four fields, and gives one caller at a time the reading
	topicID   string
	at        statelog.Position
	triedAt   time.Time // is when the last reading began
	restarted bool      // says that this reading has met another log, which may end where the last one did

	mu        sync.Mutex
	view      View
	changed   chan struct{}
	followers int
	arrived   chan struct{} // is signalled when followers grows
}

// NewLog returns a Log that works until the task group ends. Close must follow that.
func NewLog(group *tasks.Group, config Config) *Log {
	l := &Log{
		config: config, tasks: group, client: statelog.NewClient(group.Context(), config.Config), syncing: tasks.NewLock(),
		changed: make(chan struct{}), arrived: make(chan struct{}, 1),
	}
	l.view = View{Board: &board.Board{}, Changed: l.changed}
	l.start = sync.OnceFunc(func() { group.Go(l.keepUp) })
	return l
}

// Close frees the Log, once its task group has ended and been waited for.
func (l *Log) Close() { l.client.Close() }

// With lends the View. Nothing of its Board may be kept, but for the steer.Requests and steer.Orders.
func (l *Log) With(use func(View)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	use(l.view)
}

// Sync brings the View up to the moment of the call. Callers that wait together share one reading. It changes nothing on the cluster.
func (l *Log) Sync(ctx context.Context) error {
	called := time.Now()
	_, err := tasks.Await(ctx, l.tasks, func() (none struct{}, err error) {
		if err := l.syncing.Lock(ctx); err != nil {
			return none, err
		}
		defer l.syncing.Unlock()
		if !l.triedAt.After(called) {
			l.triedAt = time.Now()
			l.publish(l.read())
		}
		l.With(func(v View) { err = v.Err })
		return none, err
	})
	return err
}

// read needs the syncing lock.
func (l *Log) read() (exists bool, err error) {
	topic := l.config.Topic
	infos, err := l.client.Describe(topic)
	info := infos[topic]
	if err != nil || info.Partitions == 0 {
		return false, err
	}
	if l.topicID != "" && l.topicID != info.ID {
		l.startAfresh(0, errReplaced)
	}
	l.topicID = info.ID
	err = l.client.Compare(topic, info, ordersPartition, &l.at)
	if err == nil {
		err = l.client.Follow(topic, ordersPartition, &l.at, l.apply)
	}
	if changed, ok := errors.AsType[*logread.Changed](err); ok {
		lostFrom := changed.At
		if changed.Replaced {
			lostFrom = 0
		}
		l.startAfresh(lostFrom, changed)
		err = l.client.Follow(topic, ordersPartition, &l.at, l.apply)
	}
	return true, err
}

// startAfresh needs the syncing lock.
func (l *Log) startAfresh(lostFrom int64, why error) {
	l.config.Logger.Error("The control topic has lost records. Running members keep their pauses and limits, "+
		"but one that starts later lacks the lost ones, so give those again", statelog.About(l.config.Topic, why), nil)
	l.at, l.restarted = statelog.Position{}, true
	l.With(func(v View) { v.Board.Lose(lostFrom) })
}

func (l *Log) apply(records []sarama.ConsumerMessage) error {
	for i := range records {
		record := &records[i]
		var err error
		l.With(func(v View) { err = v.Board.Apply(record.Key, record.Value, record.Offset) })
		if err != nil {
			l.config.Logger.Error("A record of the control topic cannot be read, and is ignored", err, watermill.LogFields{"offset": record.Offset})
		}
	}
	return nil
}

// publish makes the result of a reading known. It needs the syncing lock.
func (l *Log) publish(exists bool, err error) {
	l.mu.Lock()
	was := l.view
	l.view.Read, l.view.Err = steer.Place{TopicID: l.topicID, Offset: l.at.Next}, err
	if err == nil {
		l.view.Exists = exists
	}
	if l.restarted || l.view.Read != was.Read || l.view.Exists != was.Exists || (err == nil) != (was.Err == nil) {
		close(l.changed)
		l.changed = make(chan struct{})
		l.view.Changed = l.changed
	}
	l.restarted = false
	l.mu.Unlock()

	if err == nil && was.Exists && !exists {
		l.config.Logger.Error("The control topic is gone; running members keep their pauses and limits", fmt.Errorf("topic %q does not exist", l.config.Topic), nil)
	}
}

// Follow keeps the View fresh until stop is called.
func (l *Log) Follow() (stop func()) {
	count := func(n int) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.followers += n
	}
	count(1)
	retry.Signal(l.arrived)
	l.start()
	return func() { count(-1) }
}

// keepUp reads whenever there is news, for as long as anyone follows.
func (l *Log) keepUp() {
	ctx := l.tasks.Context()
	poller := statelog.NewClient(ctx, l.config.Config) // A long poll would hold up the readings.
	defer poller.Close()

	backoff, logged := retry.NewBackoff(100*time.Millisecond, 2*time.Second), false
	for l.awaitFollowers() {
		err := l.Sync(ctx)
		if err != nil && !logged && ctx.Err() == nil {
			l.config.Logger.Error("Cannot read the control topic, so running members keep their pauses and limits; will try again", err, nil)
		} else if err == nil && logged {
			l.config.Logger.Info("The control topic can be read again", nil)
		}
		logged = err != nil
		if err == nil {
			var mark statelog.Mark
			l.With(func(v View) { mark = statelog.Mark{Next: v.Read.Offset, Exists: v.Exists} })
			err = poller.Await(l.config.Topic, mark) // The next reading tells of a failure that lasts.
		}
		if err != nil {
			backoff.Wait(ctx.Done())
			continue
		}
		backoff.Reset()
		retry.Sleep(gather, ctx.Done())
	}
}

func (l *Log) awaitFollowers() bool {
	for stop := l.tasks.Context().Done(); !retry.Stopped(stop); {
		l.mu.Lock()
		n := l.followers
		l.mu.Unlock()
		if n > 0 {
			return true
		}
		select {
		case <-l.arrived:
		case <-stop:
		}
	}
	return false
}
