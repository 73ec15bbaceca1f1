package commit

import (
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/txn"
)

// Committer commits the progress of a member's partitions, of all its topics in one request: every
// AutoCommit.Interval, and whenever an Entry waits for that. It is safe for concurrent use.
//
// Each partition has its own back-off, so a topic whose commits are refused delays no other.
type Committer struct {
	store  *Store
	roster *group.Roster
	kick   chan struct{}
	keeper *keeper // is nil unless the commits are transactions

	mu      sync.Mutex
	entries map[*Entry]struct{}
}

// NewCommitter returns a Committer for the member of roster. It commits nothing until Run. transactions may be nil.
func NewCommitter(store *Store, roster *group.Roster, transactions *txn.Client) *Committer {
	c := &Committer{store: store, roster: roster, kick: make(chan struct{}, 1), entries: map[*Entry]struct{}{}}
	if transactions != nil {
		c.keeper = &keeper{client: transactions, producer: transactions.NewProducer(), bound: transactions.MaxBytes}
	}
	return c
}

// Kick has a commit made without waiting for the interval.
func (c *Committer) Kick() { retry.Signal(c.kick) }

// Run commits until ctx ends.
func (c *Committer) Run(ctx context.Context) {
	interval, round := c.store.coordinator.Client.Config().Consumer.Offsets.AutoCommit.Interval, c.round
	if c.keeper != nil {
		defer c.keeper.producer.Close()
		interval, round = c.keeper.client.Interval, c.transact
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-c.kick:
		case <-ctx.Done():
			return
		}
		round(ctx)
	}
}

// attempt is an Entry's part in a round.
type attempt struct {
	entry    *Entry
	progress claim.Progress
}

// round commits every Entry that has changed.
func (c *Committer) round(ctx context.Context) {
	who, commits, attempts := c.collect()
	if len(commits) == 0 {
		return
	}
	failures := c.store.Write(who, commits)

	faults := map[*Topic]error{}
	for partition, a := range attempts {
		err := failures[partition]
		switch {
		case err == nil:
			a.entry.topic.OnStored(partition.Partition)
		case conn.Expelled(err):
			c.roster.Expelled(who, err)
		case conn.Rebalancing(err):
			a.entry.logger.Debug("Commit met a rebalance", watermill.LogFields{"err": err})
		case ctx.Err() == nil:
			faults[a.entry.topic] = err
		}
	}
	for topic, err := range faults {
		topic.Failures.Add(1)
		topic.Logger.Error("Cannot commit; will try again", err, nil)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for partition, a := range attempts {
		a.entry.settle(a.progress, commits[partition].Offset, failures[partition], now)
	}
}

// collect returns what is to be committed now, and as whom.
func (c *Committer) collect() (who conn.Identity, commits map[offsets.TopicPartition]Commit, attempts map[offsets.TopicPartition]attempt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The identity comes first. A Grant that still stands afterwards is the member's in that generation.
	who = c.roster.Identity()
	if who.MemberID == "" {
		return who, nil, nil
	}
	commits, attempts = map[offsets.TopicPartition]Commit{}, map[offsets.TopicPartition]attempt{}
	now := time.Now()
	for e := range c.entries {
		if e.grant.Lost().Err() != nil || now.Before(e.restUntil) || e.buffer.Progress() == e.stored {
			continue
		}
		commit, progress := e.toCommit()
		commits[e.grant.TopicPartition], attempts[e.grant.TopicPartition] = commit, attempt{e, progress}
	}
	return who, commits, attempts
}
