package source

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/commit"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// unstablePoll is how often a commit is asked for while a transaction is about to change it.
const unstablePoll = 50 * time.Millisecond

// origin is where reading a partition begins.
type origin struct {
	offsets.Commit
	request   string           // is the commit's commit.Commit.Request
	forbidden bool             // says that only an operator's rewind may take the claim away from its commit
	committed bool             // says that the group has this very commit
	changed   *logread.Changed // is why the origin is not where the commit or the pin said, or nil
}

// unfollowed is the error for a commit of a log that has changed, where the settings forbid going on elsewhere.
type unfollowed struct {
	error
	from origin // is where reading would have begun
}

func (u unfollowed) Unwrap() error { return u.error }

// report logs a start that the group's commit does not give. group may be empty.
func (o origin) report(logger watermill.LoggerAdapter, group string) {
	switch {
	case o.forbidden:
	case o.changed != nil:
		logChange(logger, o.changed, o.Offset)
	case !o.committed && group != "":
		logger.Info("The group has no commit for the partition, so reading begins where StartAt says, or at the beginning of a new partition or topic; "+
			"if it had one, that has expired or was deleted, and records before this offset are skipped", watermill.LogFields{"offset": o.Offset})
	}
}

// origins returns where the partitions begin, in the logs that they have now.
func (s *start) origins(partitions ...int32) (map[int32]origin, error) {
	committed, err := s.fetchCommits(partitions)
	if err != nil {
		return nil, fmt.Errorf("fetch the group's commits: %w", err)
	}
	present, err := logread.Identify(s.client, s.topic, partitions[0]) // This comes first, so that no offset below is of an earlier topic.
	if err != nil {
		return nil, fmt.Errorf("find the topic's id: %w", err)
	}
	origins := map[int32]origin{}
	begunEarlier := sync.OnceValues(s.pattern.begunEarlier) // This fetches the commits of every matching topic, so the partitions share it.
	for _, partition := range partitions {
		stored, ok := committed[partition]
		if ok {
			s.unpin(partition)
		} else if s.newest && s.store != nil {
			err = s.repin(partition, begunEarlier)
		}
		from := origin{Commit: stored.Commit, committed: ok}
		if !ok && err == nil {
			from.Commit, err = s.pinned(partition)
		}
		from.request = stored.Request
		if err == nil {
			from, err = s.fit(from, partition, present)
		}
		if err != nil {
			return nil, fmt.Errorf("find the start of partition %d: %w", partition, err)
		}
		origins[partition] = from
	}
	return origins, nil
}

// fit moves an origin that belongs to another log than the partition's.
func (s *start) fit(from origin, partition int32, present offsets.Topic) (origin, error) {
	from.Log = from.Log.Within(present)
	from.Log.Topic = cmp.Or(from.Log.Topic, present)
	var err error
	if from.Log.Topic.Differs(present) || s.underNewLeader(from.Log, partition) {
		from.Log, err = logread.Compare(s.client, s.topic, partition, from.Log)
	}
	if err == nil && len(from.Acks) > 0 {
		err = s.reaches(from.Commit, partition)
	}
	changed, ok := errors.AsType[*logread.Changed](err)
	if !ok {
		return from, err
	}
	moved := origin{Commit: changed.Keep(from.Commit), request: from.request, changed: changed}
	if err := s.config.mayFollow(changed); err != nil {
		moved.forbidden = true
		return moved, unfollowed{err, moved}
	}
	return moved, nil
}

func (s *start) underNewLeader(log offsets.Log, partition int32) bool {
	if log.End() == 0 {
		return false
	}
	_, epoch, err := s.client.LeaderAndEpoch(s.topic, partition)
	return err != nil || log.NeedsCheck(epoch)
}

// reaches returns a *logread.Changed if the log ends before a commit does. That tells a commit
// of another log also where it names no topic id. A fetch would notice only the offset, and not the acks.
func (s *start) reaches(finished offsets.Commit, partition int32) error {
	newest, err := s.client.GetOffset(s.topic, partition, sarama.OffsetNewest)
	if err == nil && finished.End() > newest {
		_, err = logread.Locate(s.client, s.topic, partition, finished.Log, finished.End())
	}
	return err
}

// fetchCommits also fetches the other partitions' commits, if they must tell whether one of these is new.
func (s *start) fetchCommits(partitions []int32) (map[int32]commit.Commit, error) {
	if s.store == nil {
		return nil, nil
	}
	committed, err := s.fetch(partitions)
	if err != nil || !s.newest || len(committed) == len(partitions) {
		return committed, err
	}
	all, err := s.client.Partitions(s.topic)
	if err == nil && len(all) > len(partitions) {
		_, err = s.fetch(all)
	}
	return committed, err
}

func (s *start) fetch(partitions []int32) (map[int32]commit.Commit, error) {
	committed, err := s.store.Fetch(s.topic, partitions)
	for _, stored := range committed {
		s.learn(stored.Began)
	}
	return committed, err
}

// awaitStart finds where c begins. It gives up if c drains first, though only
// after a grace: even a claim that delivers nothing should commit its start.
func (s *Source) awaitStart(c *Claim) (origin, bool) {
	if c.grant.Lost().Err() != nil {
		return origin{}, false
	}
	found := make(chan origin, 1)
	s.hub.workers.Go(func() {
		defer close(found)
		began := time.Now()
		for backoff := s.config.backoff(); ; {
			origins, err := c.topic.start.origins(c.Partition())
			if err == nil {
				found <- origins[c.Partition()]
				return
			}
			if refused, ok := errors.AsType[unfollowed](err); ok && s.rewindIsDue(c, refused.from) {
				found <- refused.from
				return
			}
			// A transaction that holds the commit is no fault, unless it lasts.
			if errors.Is(err, sarama.ErrUnstableOffsetCommit) && time.Since(began) < group.LongestPause && retry.Sleep(unstablePoll, c.Draining()) {
				continue
			}
			c.logger.Error("Cannot find where to start; will try again", err, nil)
			pause := backoff.Next()
			c.fail(err, pause)
			if !retry.Sleep(pause, c.Draining()) {
				return
			}
		}
	})

	select {
	case from, ok := <-found:
		return from, ok
	case <-c.Draining():
	}
	select {
	case from, ok := <-found:
		return from, ok
	case <-time.After(grace):
		return origin{}, false
	}
}
