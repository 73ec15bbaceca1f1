package group

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// LongestPause caps the back-off after a fault.
const LongestPause = 5 * time.Second

// Config describes a Roster.
type Config struct {
	Brokers     []string
	Group       string // Group is empty if every subscription reads every partition.
	Sarama      *sarama.Config
	Cooperative bool
	RetrySleep  time.Duration // RetrySleep is the first pause after a fault.
	Logger      watermill.LoggerAdapter
}

// Roster lists a Subscriber's subscriptions, and grants them their partitions. It is safe for concurrent use.
//
// Its goroutines share one mutex, and hold it for no request. One looks up the topics (directory.go), and one deals out
// the partitions (deal.go). In a group, one joins (member.go), and one sends the heartbeats (heartbeat.go).
type Roster struct {
	config  Config
	control *conn.Client // is for looking up topics
	member  *member      // is nil without a group

	stop         context.Context // ends at Leave
	cancel       context.CancelFunc
	running      sync.WaitGroup
	dealDue      chan struct{} // asks for a deal
	lookupDue    chan struct{} // asks for a lookup, unless those are backing off
	lookupUrgent chan struct{} // asks for a lookup in any case

	mu            sync.Mutex
	changed       chan struct{}   // is closed and replaced after each deal
	undealt       bool            // says that something has changed since the last deal
	subscriptions []*Subscription // has the oldest first
	shiftedAt     time.Time       // is when a Subscription last began, or left
	directory     directory
	owners        map[offsets.TopicPartition]*Grant // holds the Grants that have not ended, in a group
}

// NewRoster starts a Roster, which joins its group once a Subscription has a topic. Close must follow.
// reconnect is called after a silence of the network, which may have swallowed the requests of other clients too.
func NewRoster(config Config, control *conn.Client, reconnect func()) (*Roster, error) {
	r := &Roster{
		config: config, control: control, dealDue: make(chan struct{}, 1),
		lookupDue: make(chan struct{}, 1), lookupUrgent: make(chan struct{}, 1),
		changed: make(chan struct{}), directory: newDirectory(), owners: map[offsets.TopicPartition]*Grant{},
	}
	if config.Group != "" {
		var err error
		r.member, err = newMember(r, reconnect)
		if err != nil {
			return nil, err
		}
	}
	r.stop, r.cancel = context.WithCancel(context.Background())
	r.running.Go(r.keepDealing)
	r.running.Go(r.keepLookingUp)
	if r.member != nil {
		r.member.start()
	}
	return r, nil
}

// Leave takes the member out of its group, within a few seconds. Every Subscription must have left.
func (r *Roster) Leave() {
	r.cancel()
	if r.member != nil {
		r.member.leave()
	}
}

// Close waits for the Roster's goroutines. Leave must have returned, and the control client must be severed.
func (r *Roster) Close() { r.running.Wait() }

// update changes the Roster's state under its mutex, and has the partitions dealt again.
func (r *Roster) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.dealAgain()
}

// dealAgain must follow every change that a deal or a join depends on. It needs the mutex.
func (r *Roster) dealAgain() {
	r.undealt = true
	retry.Signal(r.dealDue)
}

// selects reports whether a subscription would read a topic, if that existed. It needs the mutex.
func (r *Roster) selects(topic string) bool {
	return slices.ContainsFunc(r.subscriptions, func(sub *Subscription) bool { return sub.Selection.Selects(topic) })
}

// await needs the mutex, and gives it up until the next deal, or until timer fires. It reports false once the Roster is leaving.
func (r *Roster) await(timer <-chan time.Time) bool {
	changed := r.changed
	r.mu.Unlock()
	defer r.mu.Lock()
	select {
	case <-changed:
	case <-timer:
	case <-r.stop.Done():
	}
	return r.stop.Err() == nil
}

// SubscriptionConfig is what a Roster needs to know of a subscription.
type SubscriptionConfig struct {
	Selection Selection
	// Known is the answer to the Selection's Question, so that the Roster need not ask again at once.
	Known map[string]conn.TopicInfo
	// Stop ends when the subscription takes no more Grants. Those that it has are then revoked.
	Stop context.Context
	// Serve is called in a goroutine of its own for each Grant, which ends when Serve returns.
	Serve func(*Grant)
	// OnRebalance is called for each of the subscription's topics in each new generation of the group. It must not block.
	OnRebalance func(topic string)
}

// Subscription is a subscription's place on a Roster. Its fields are guarded by the Roster's mutex.
type Subscription struct {
	roster *Roster
	SubscriptionConfig
	begun bool

	logged  []string // holds the topics that a pattern was last logged to match, and is nil until then
	topics  []string // holds the selected topics, whether or not they can be used
	grants  map[offsets.TopicPartition]*Grant
	due     []offsets.TopicPartition // holds the partitions that the last deal gave it
	started bool                     // says that it has once served all that it was due
	serving sync.WaitGroup
}

// Expect adds a Subscription that is still opening. The member waits a little for it, so that the handlers
// of a Router cost one rebalance and not one each. Leave must follow.
func (r *Roster) Expect() *Subscription {
	subscription := &Subscription{roster: r, grants: map[offsets.TopicPartition]*Grant{}}
	r.update(func() { r.subscriptions = append(r.subscriptions, subscription) })
	return subscription
}

// Begin has the subscription's partitions granted from now on.
func (sub *Subscription) Begin(s SubscriptionConfig) {
	r := sub.roster
	r.update(func() {
		sub.SubscriptionConfig, sub.begun, r.shiftedAt = s, true, time.Now()
		r.directory.add(s.Selection, s.Known)
		r.selectTopics()
	})
	context.AfterFunc(s.Stop, func() { retry.Signal(r.dealDue) })
	if s.Selection.unusableAmong(s.Known) {
		r.LookUpSoon()
	}
}

// Leave waits for the Subscription's Grants to end, and takes it off the Roster. Its Stop must have ended, if it has begun.
func (sub *Subscription) Leave() {
	r := sub.roster
	r.update(func() {}) // A deal that has not seen Stop is over after this, and no later one grants anything.
	sub.serving.Wait()
	r.update(func() {
		r.subscriptions = slices.DeleteFunc(r.subscriptions, func(other *Subscription) bool { return other == sub })
		r.shiftedAt = time.Now()
	})
}

// live reports whether the Subscription takes new Grants.
func (sub *Subscription) live() bool { return sub.begun && sub.Stop.Err() == nil }
