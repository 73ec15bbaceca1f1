package commit

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
)

// usualRetention is the brokers' default for offsets.retention.minutes.
const usualRetention = 7 * 24 * time.Hour

// ErrGroupInUse is the error of a commit from outside a group that has members.
var ErrGroupInUse = errors.New("the group has members, and the broker takes no commit from outside it then")

// WriteFromOutside stores commits for a group that has no members. It returns the partitions whose commits it could not store, and why not.
func (s *Store) WriteFromOutside(commits map[offsets.TopicPartition]Commit) (failures map[offsets.TopicPartition]error, err error) {
	failures = s.Write(conn.Outsider, commits)
	for _, err := range failures {
		if conn.Expelled(err) || conn.Rebalancing(err) {
			err = fmt.Errorf("%w: %w", ErrGroupInUse, err)
		}
		return failures, err
	}
	return nil, nil
}

// EnterFromOutside prepares for WriteFromOutside, and fails with ErrGroupInUse if that would. Nothing else may be using the Store.
//
// A group that once had members loses its commits offsets.retention.minutes after the last one left, however
// fresh they are. Only a commit that names its own retention is spared that, so in such a group the Store's commits do.
func (s *Store) EnterFromOutside() error {
	group, err := s.coordinator.Describe()
	if err != nil {
		return err
	}
	inUse := len(group.Members) > 0 || group.State != "Empty"
	if group.State == "Dead" {
		inUse, err = s.listedAsInUse()
	}
	switch {
	case err != nil:
		return err
	case inUse:
		return fmt.Errorf("%w; stop them (one that was killed stays until its session times out), or use another group", ErrGroupInUse)
	case group.State != "Dead" && group.ProtocolType != "":
		s.retention = s.coordinator.Client.Config().Consumer.Offsets.Retention
		if s.retention <= 0 {
			s.retention = cmp.Or(s.brokerRetention(), usualRetention)
		}
	}
	return nil
}

// listedAsInUse is for a group that DescribeGroups does not know, as it does not know one whose members have group.protocol=consumer.
func (s *Store) listedAsInUse() (inUse bool, err error) {
	if !s.coordinator.Client.Config().Version.IsAtLeast(sarama.V2_6_0_0) { // That version is the first to list states.
		return false, nil
	}
	err = s.coordinator.Request(func(broker *sarama.Broker) error {
		response, err := broker.ListGroups(&sarama.ListGroupsRequest{Version: 4})
		if err != nil || response.Err == sarama.ErrClusterAuthorizationFailed { // Only an old broker refuses, and it has no such groups.
			return err
		}
		state := response.GroupsData[s.coordinator.Group].GroupState
		inUse = state != "" && state != "Empty" && state != "Dead"
		return conn.Refusal(response.Err)
	})
	return inUse, err
}

// brokerRetention returns the brokers' offsets.retention.minutes, or 0 if they do not tell.
func (s *Store) brokerRetention() time.Duration {
	const century = 100 * 365 * 24 * 60 // The largest setting would overflow a Duration.
	setting, _ := conn.BrokerSetting(s.coordinator.Client, "offsets.retention.minutes")
	minutes, _ := strconv.Atoi(setting)
	return time.Duration(min(minutes, century)) * time.Minute
}
