package group

import (
	"context"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
)

// leaveTimeout bounds the request that takes a member out of its group, with its retries.
const leaveTimeout = 2 * time.Second

// leave ends the membership, and frees its clients. The Roster's stop has ended.
func (m *member) leave() {
	client := m.joiner.coordinator.Client
	defer client.Release()
	defer m.heartbeats.release()

	// A join waits for the other members, and only closing its socket ends it. Before Kafka 2.2 a first
	// join must end by itself, or the member has no id to leave with: allow for the broker's initial delay.
	patience := 500 * time.Millisecond
	if !check.MayUse(sarama.V2_2_0_0, m.roster.config.Sarama) {
		patience = 4 * time.Second
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience+leaveTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, client.Sever)()
	for wait := patience; retry.Sleep(wait, m.stopped); wait = 50 * time.Millisecond {
		client.Interrupt()
	}

	for backoff := retry.NewBackoff(0, time.Second); ; {
		err := m.joiner.leave()
		if err == nil {
			return
		}
		if !conn.CoordinatorAway(err) || !backoff.Wait(ctx.Done()) {
			m.roster.config.Logger.Error("Cannot leave the group; it will go on after the session timeout", err, nil)
			return
		}
	}
}

// leave takes a dynamic member out of the group. A static one stays until its session times out, so that a restart causes no rebalance.
func (j *joiner) leave() error {
	if j.memberID == "" || j.config.Sarama.Consumer.Group.InstanceId != "" {
		return nil
	}
	return j.coordinator.Request(func(broker *sarama.Broker) error {
		response, err := broker.LeaveGroup(&sarama.LeaveGroupRequest{GroupId: j.config.Group, MemberId: j.memberID})
		if err != nil {
			return err
		}
		if response.Err != sarama.ErrNoError && response.Err != sarama.ErrUnknownMemberId {
			return response.Err
		}
		j.memberID = ""
		return nil
	})
}
