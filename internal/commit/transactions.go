package commit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/txn"
)

// This file has the rounds of a Committer that commits in transactions. Three rules make each output count once:
//
//  1. A transaction has the offsets of every partition that has work in it, so that the group's generation fences all of it.
//  2. Work whose transaction has surely failed stays kept, and is in the next one.
//  3. Work is given up only together with its claim, so that the partition is read again from the stable offsets.

// transaction is one round of a Committer.
type transaction struct {
	txn.Transaction
	attempts map[offsets.TopicPartition]attempt
	work     []keptWork
}

// CheckTransactions returns nil once the cluster has allowed the Committer's transactions, or if it makes none.
func (c *Committer) CheckTransactions(ctx context.Context) error {
	if c.keeper == nil {
		return nil
	}
	return c.keeper.producer.Check(ctx)
}

// transact commits all that is finished in one transaction.
func (c *Committer) transact(ctx context.Context) {
	k := c.keeper
	if time.Now().Before(k.restUntil) {
		return
	}
	t, began := c.collectTransaction(), time.Now()
	var err error
	switch {
	case len(t.attempts) > 0:
		err = k.producer.Commit(ctx, &t.Transaction)
	case k.pause > 0: // The transaction that has failed may still be open.
		err = k.producer.Recover(ctx)
	default:
		return
	}

	refusal, refused := errors.AsType[*txn.Refusal](err)
	tooMuch := c.fitBound(t.work, time.Since(began), err)
	// This comes before any claim is given up. That lets a stop go on and end ctx, which would hide the fault.
	isFault := err != nil && ctx.Err() == nil && !conn.Rebalancing(err) && !conn.Expelled(err) && !errors.Is(err, txn.ErrCalledOff)
	switch {
	case err == nil:
		for partition, a := range t.attempts {
			a.entry.topic.OnStored(partition.Partition)
		}
		for i := range t.work {
			t.work[i].End(true)
		}
	case errors.Is(err, txn.ErrUnknown) || tooMuch:
		t.giveUp()
	case refused:
		c.giveUpRefused(t, refusal)
	case conn.Expelled(err):
		c.roster.Expelled(t.Who, err)
	}
	if isFault {
		c.report(t, err, tooMuch)
	}
	c.settleTransaction(t, err, isFault && !refused)
	c.dropGivenUp()
}

// collectTransaction takes the kept work, and the commits that belong to it.
func (c *Committer) collectTransaction() *transaction {
	k := c.keeper
	k.settling.Lock()
	c.mu.Lock()
	t := &transaction{attempts: map[offsets.TopicPartition]attempt{}}
	// The identity comes first. A Grant that still stands afterwards is the member's in that generation.
	t.Group, t.Who = c.store.coordinator.Group, c.roster.Identity()
	t.InstanceID, t.Offsets = c.store.coordinator.InstanceID(t.Who), map[offsets.TopicPartition]sarama.OffsetAndMetadata{}
	inexact := map[*Entry]bool{}
	if t.Who.MemberID != "" {
		c.collectOffsets(t, inexact)
		t.work, k.kept = k.kept, nil
	}
	broken := brokenTies(t.work, func(e *Entry) bool { return t.attempts[e.grant.TopicPartition].entry == e })
	c.mu.Unlock()
	k.settling.Unlock()

	for e := range broken {
		switch {
		case inexact[e]:
			e.logger.Error("The partition is read again, with fewer messages ahead of its commit", ErrAcksTooLong, nil)
		case e.grant.Lost().Err() == nil:
			e.logger.Info("The partition is read again, since its messages share a batch's outputs with others that are not committed", nil)
		}
	}
	c.leaveOut(t, broken)
	for i := range t.work {
		t.Records = append(t.Records, t.work[i].Records...)
	}
	t.MayCommit = t.holdsAll
	return t
}

// collectOffsets needs the mutex. It notes in inexact the entries whose work cannot be committed, since the metadata would lack some of their acks.
func (c *Committer) collectOffsets(t *transaction, inexact map[*Entry]bool) {
	now := time.Now()
	for e := range c.entries {
		if e.grant.Lost().Err() != nil || e.works == 0 && (now.Before(e.restUntil) || e.buffer.Progress() == e.stored) {
			continue
		}
		commit, progress := e.toCommit()
		block := c.store.encode(commit)
		if endOf(block) < commit.End() && e.works > 0 {
			// The Store's limit is a guess below the broker's, which may have stored the acks that this claim began with. So the broker decides.
			block = encodeWithin(commit, metadataLimit)
		}
		switch {
		case endOf(block) >= commit.End():
			t.Offsets[e.grant.TopicPartition], t.attempts[e.grant.TopicPartition] = block, attempt{e, progress}
		case e.works > 0:
			inexact[e] = true
		case e.mustReach > 0:
			e.settle(progress, commit.Offset, ErrAcksTooLong, now)
		}
	}
}

// brokenTies returns the entries whose work must be given up: those that are not in the transaction, and those that are tied to a message which is not.
func brokenTies(work []keptWork, inTransaction func(*Entry) bool) map[*Entry]bool {
	broken := map[*Entry]bool{}
	for i := range work {
		if !inTransaction(work[i].entry) {
			broken[work[i].entry] = true
		}
	}
	for before := -1; before != len(broken); {
		before = len(broken)
		finished := map[*txn.Tie]int{}
		for i := range work {
			for _, tie := range work[i].Ties {
				if !broken[work[i].entry] {
					finished[tie]++
				}
			}
		}
		for i := range work {
			if slices.ContainsFunc(work[i].Ties, func(tie *txn.Tie) bool { return finished[tie] < tie.Messages }) {
				broken[work[i].entry] = true
			}
		}
	}
	return broken
}

// leaveOut gives up entries, and takes their work and their offsets out of a transaction that has not begun.
func (c *Committer) leaveOut(t *transaction, entries map[*Entry]bool) {
	if len(entries) == 0 {
		return
	}
	for e := range entries {
		e.giveUp()
		if p := e.grant.TopicPartition; t.attempts[p].entry == e {
			delete(t.attempts, p)
			delete(t.Offsets, p)
		}
	}
	var dropped []keptWork
	t.work, dropped = split(t.work, func(e *Entry) bool { return entries[e] })
	c.drop(dropped)
}

// holdsAll reports whether no claim in the transaction has ended. The member's own next claim of a partition has the same
// generation, so the broker would not fence this transaction. And that claim may have read its start before the offsets were pending.
func (t *transaction) holdsAll() bool {
	for _, a := range t.attempts {
		if a.entry.grant.Lost().Err() != nil {
			return false
		}
	}
	return true
}

// giveUp has the partitions read again that have work in the transaction. The other partitions can just commit again.
func (t *transaction) giveUp() {
	for i := range t.work {
		t.work[i].entry.giveUp()
	}
}

// giveUpRefused has the partitions read again whose work cannot be committed, so that it holds up no other's.
func (c *Committer) giveUpRefused(t *transaction, refusal *txn.Refusal) {
	limit, longest, tooLarge := int(c.store.limit.Load()), 0, error(nil)
	for p, err := range refusal.Offsets {
		if conn.MetadataTooLarge(err) {
			longest, tooLarge = max(longest, len(t.Offsets[p].Metadata)), err
		}
	}
	if longest > 0 {
		c.store.shrink(longest, tooLarge, "fewer messages can finish ahead of an unfinished one")
	}
	for i := range t.work {
		w := &t.work[i]
		partition := w.entry.grant.TopicPartition
		err, length := refusal.Offsets[partition], len(t.Offsets[partition].Metadata)
		mayFitNext := conn.MetadataTooLarge(err) && 0 < length && length <= limit // Under the lower limit, it leaves out what it can.
		if err != nil && !mayFitNext || slices.ContainsFunc(w.Records, func(r *txn.Record) bool { return refusal.Records[r] != nil }) {
			w.entry.giveUp()
		}
	}
}

func (c *Committer) report(t *transaction, err error, tooMuch bool) {
	topics := map[*Topic]bool{}
	for _, a := range t.attempts {
		topics[a.entry.topic] = true
	}
	for topic := range topics {
		topic.Failures.Add(1)
	}
	text := "Cannot commit the transaction; will try again"
	switch _, refused := errors.AsType[*txn.Refusal](err); {
	case errors.Is(err, txn.ErrUnknown):
		text = "Cannot tell whether the transaction is committed; its partitions are read again from the offsets that Kafka settles on"
	case refused:
		text = "A part of the transaction is refused; the partitions that it came from are read again, and a message whose output is refused then fails"
	case tooMuch:
		text = "The transaction is too large for its timeout; its partitions are read again, in smaller transactions"
	}
	c.store.logger.Error(text, err, nil)
}

// settleTransaction takes the result of a round. counts says that the failure is the whole member's, and may last.
func (c *Committer) settleTransaction(t *transaction, err error, counts bool) {
	k, now := c.keeper, time.Now()
	refusal, refused := errors.AsType[*txn.Refusal](err)
	c.mu.Lock()
	defer c.mu.Unlock()
	for partition, a := range t.attempts {
		switch {
		case !refused:
			a.entry.settle(a.progress, t.Offsets[partition].Offset, err, now)
		case refusal.Offsets[partition] != nil:
			a.entry.settle(a.progress, t.Offsets[partition].Offset, refusal.Offsets[partition], now)
		}
	}
	if err == nil {
		k.failures, k.pause = 0, 0
		c.release(t.work)
		return
	}
	k.kept = append(t.work, k.kept...)
	if counts {
		k.failures, k.failure = k.failures+1, err
	}
	c.release(nil)
	k.pause = min(max(2*k.pause, firstPause), longestPause)
	if refused { // The others must commit while the partitions at fault rest.
		k.pause = time.Millisecond
	}
	k.restUntil = now.Add(k.pause)
	time.AfterFunc(k.pause, c.Kick)
}
