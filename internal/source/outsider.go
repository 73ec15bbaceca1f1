package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

// usualRetention is the brokers' default for offsets.retention.minutes.
const usualRetention = 7 * 24 * time.Hour

var errGroupInUse = errors.New("the group has members, and the broker takes no commit from outside it then")

// groupState is what matters of a group to one who commits from outside it.
type groupState struct{ hasMembers, hadMembers bool }

// enterFromOutside prepares for commits as an outsider. It fails if they would be refused.
//
// A group that once had members loses its commits offsets.retention.minutes after the last one left, however
// fresh they are. Only a commit that names its own retention is spared that, so then these do.
func (c *coordinator) enterFromOutside(ctx context.Context) error {
	state, err := persist(ctx, c.describe)
	switch {
	case err != nil:
		return err
	case state.hasMembers:
		return fmt.Errorf("%w; stop them (one that was killed stays until its session times out), or use another group", errGroupInUse)
	case state.hadMembers:
		c.retention = c.client.Config().Consumer.Offsets.Retention
		if c.retention <= 0 {
			c.retention = cmp.Or(c.brokerRetention(), usualRetention)
		}
	}
	return nil
}

func (c *coordinator) describe() (state groupState, err error) {
	err = c.request(func(broker *sarama.Broker) error {
		response, err := broker.DescribeGroups(&sarama.DescribeGroupsRequest{Groups: []string{c.group}})
		if err != nil {
			return err
		}
		if len(response.Groups) != 1 {
			return sarama.ErrIncompleteResponse
		}
		group := response.Groups[0]
		code := sarama.KError(group.ErrorCode)
		switch {
		case code != sarama.ErrNoError && code != sarama.ErrGroupIDNotFound:
			return code
		case code == sarama.ErrNoError && group.State != "Dead":
			state = groupState{hasMembers: len(group.Members) > 0 || group.State != "Empty", hadMembers: group.ProtocolType != ""}
			return nil
		}
		state.hasMembers, err = c.listedAsInUse(broker)
		return err
	})
	return state, err
}

// listedAsInUse is for a group that DescribeGroups denies, as it does one whose members have group.protocol=consumer.
func (c *coordinator) listedAsInUse(broker *sarama.Broker) (bool, error) {
	if !c.client.Config().Version.IsAtLeast(sarama.V2_6_0_0) { // the first to list states
		return false, nil
	}
	response, err := broker.ListGroups(&sarama.ListGroupsRequest{Version: 4})
	switch {
	case err != nil:
		return false, err
	case response.Err == sarama.ErrClusterAuthorizationFailed: // an old broker, which has no such groups
		return false, nil
	case response.Err != sarama.ErrNoError:
		return false, response.Err
	}
	state := response.GroupsData[c.group].GroupState
	return state != "" && state != "Empty" && state != "Dead", nil
}

// brokerRetention returns the brokers' offsets.retention.minutes, or 0 if they do not tell.
func (c *coordinator) brokerRetention() time.Duration {
	const century = 100 * 365 * 24 * 60 // the largest setting would overflow a Duration
	setting, _ := conn.BrokerSetting(c.client, "offsets.retention.minutes")
	minutes, _ := strconv.Atoi(setting)
	return time.Duration(min(minutes, century)) * time.Minute
}
