package group

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// DefaultRefresh is how often new topics and partitions are looked for.
	DefaultRefresh = 10 * time.Second
	// doubtFor is how long a known topic must seem unusable before its partitions are given up.
	doubtFor = 500 * time.Millisecond
	// lookupPatience is how long a join waits for a lookup.
	lookupPatience = 500 * time.Millisecond
	// saramaRefresh is sarama's default in place of DefaultRefresh, which is too slow to count as the user's choice.
	saramaRefresh = 10 * time.Minute
)

// directory is what the brokers have said of the topics that matter to a Roster. It is guarded by the Roster's mutex.
type directory struct {
	topics map[string]conn.TopicInfo
	// doubted holds since when the lookups have found a known topic unusable. The topic is given up
	// only if they still do after doubtFor, since a broker that has just started may not know it yet.
	doubted map[string]time.Time
	failure error     // is that of the last lookup
	askedAt time.Time // is when the last lookup that has ended began
	foundAt time.Time // is the same for the last that has succeeded
}

func newDirectory() directory {
	return directory{topics: map[string]conn.TopicInfo{}, doubted: map[string]time.Time{}}
}

// partitions returns how many partitions a topic has, or 0 if it cannot be used.
func (d *directory) partitions(topic string) int32 {
	if info := d.topics[topic]; info.Err == nil {
		return info.Partitions
	}
	return 0
}

// missing reports whether the brokers have said that a topic does not exist.
func (d *directory) missing(topic string) bool {
	info, known := d.topics[topic]
	return !known || errors.Is(info.Err, sarama.ErrUnknownTopicOrPartition)
}

// add takes what a new subscription has found. That may be older than what the directory holds, so it takes nothing away.
func (d *directory) add(selection Selection, found map[string]conn.TopicInfo) {
	for _, topic := range selection.Among(found) {
		info := found[topic]
		if info.Err == nil {
			delete(d.doubted, topic)
		}
		if d.partitions(topic) == 0 || info.Err == nil && info.Partitions > d.partitions(topic) {
			d.topics[topic] = info
		}
	}
}

// replace takes the answer to a lookup. asked holds the topics that were known when the question was put.
func (d *directory) replace(asked []string, found map[string]conn.TopicInfo) {
	doubted, now := map[string]time.Time{}, time.Now()
	for _, topic := range asked {
		info, listed := found[topic]
		since := cmp.Or(d.doubted[topic], now)
		switch {
		case (!listed || info.Err != nil) && d.partitions(topic) > 0 && now.Sub(since) < doubtFor:
			doubted[topic], found[topic] = since, d.topics[topic]
		case !listed:
			delete(d.topics, topic)
		}
	}
	maps.Copy(d.topics, found)
	d.doubted = doubted
}

// LookUpSoon has the topics looked up without waiting for the next refresh, as when a fetch has found one missing.
func (r *Roster) LookUpSoon() { retry.Signal(r.lookupDue) }

// awaitLookup has the topics looked up now, and waits briefly for that. It needs the mutex, and gives it up meanwhile.
//
// A member does this before it joins a rebalance that another has begun. The cause may be a new topic or
// partition, and each member that learnt of it only later would begin one more rebalance.
func (r *Roster) awaitLookup() {
	began := time.Now()
	retry.Signal(r.lookupUrgent)
	for r.directory.askedAt.Before(began) && time.Since(began) < lookupPatience {
		if !r.await(time.After(lookupPatience - time.Since(began))) {
			return
		}
	}
}

// keepLookingUp refreshes the directory until the Roster leaves. While a topic cannot be used, it asks more often.
func (r *Roster) keepLookingUp() {
	period := r.config.Sarama.Metadata.RefreshFrequency
	if period == 0 || period == saramaRefresh {
		period = DefaultRefresh
	}
	backoff := retry.NewBackoff(r.config.RetrySleep, LongestPause)
	for settled := true; ; {
		pause, due := period, r.lookupDue
		if settled {
			backoff.Reset()
		} else { // The fetches of a missing topic keep asking, and must not defeat the back-off.
			pause, due = min(period, backoff.Next()), nil
		}
		select {
		case <-time.After(pause):
		case <-due:
		case <-r.lookupUrgent:
		case <-r.stop.Done():
			return
		}
		settled = r.lookUp()
	}
}

// lookUp asks the brokers once, and reports whether every topic that is asked for by name can be used.
func (r *Roster) lookUp() (settled bool) {
	r.mu.Lock()
	askedAt := time.Now()
	asked, questions := slices.Collect(maps.Keys(r.directory.topics)), r.questions()
	r.mu.Unlock()

	found, err := r.ask(questions)
	faults := map[string]error{}
	r.update(func() {
		r.directory.failure, r.directory.askedAt = err, askedAt
		if err != nil {
			return
		}
		r.directory.foundAt = askedAt
		r.directory.replace(asked, found)
		r.selectTopics()
		for _, topic := range r.named() {
			if err := r.directory.topics[topic].Err; err != nil {
				faults[topic] = err
			}
		}
		settled = len(faults) == 0 && len(r.directory.doubted) == 0
	})

	if err != nil && r.stop.Err() == nil {
		r.config.Logger.Error("Cannot consume new topics or partitions, since the brokers do not list them; will try again", err, nil)
	}
	for topic, fault := range faults {
		r.config.Logger.Error("Cannot consume the topic; will try again", fault, watermill.LogFields{"topic": topic})
	}
	return settled
}

func (r *Roster) ask(questions []conn.Question) (map[string]conn.TopicInfo, error) {
	found := map[string]conn.TopicInfo{}
	for _, question := range questions {
		answer, err := r.control.Lookup(question)
		if err != nil {
			return nil, err
		}
		maps.Copy(found, answer)
	}
	return found, nil
}

// questions returns what a lookup asks. Only a topic that a subscription names may be created by
// asking for it: not one that a pattern has matched, nor one that only another member reads.
func (r *Roster) questions() (questions []conn.Question) {
	if slices.ContainsFunc(r.subscriptions, func(sub *Subscription) bool { return sub.Selection.Pattern != nil }) {
		questions = append(questions, conn.Question{All: true})
	}
	named := r.named()
	if r.member != nil { // Only a question by name tells a denied topic from a missing one.
		others := slices.AppendSeq(slices.Collect(maps.Keys(r.member.planned)), maps.Keys(r.member.joined))
		others = slices.DeleteFunc(others, func(topic string) bool { return slices.Contains(named, topic) })
		if len(others) > 0 {
			questions = append(questions, conn.Question{Topics: slices.Compact(slices.Sorted(slices.Values(others)))})
		}
	}
	if len(named) > 0 {
		questions = append(questions, conn.Question{Topics: named, Create: r.config.Sarama.Metadata.AllowAutoTopicCreation})
	}
	return questions
}

// named returns the topics that the subscriptions ask for by name.
func (r *Roster) named() (topics []string) {
	for _, sub := range r.subscriptions {
		topics = append(topics, sub.Selection.Names...)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// selectTopics brings each Subscription's topics up to date with the directory.
func (r *Roster) selectTopics() {
	for _, sub := range r.subscriptions {
		sub.topics = sub.Selection.Among(r.directory.topics)
	}
}
