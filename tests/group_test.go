package tests

import (
	"maps"
	"slices"
	"strconv"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
)

// commits returns the group's committed offset for each partition, or -1.
func (tp *topic) commits() []int64 {
	tp.t.Helper()
	return tp.Commits(tp.group, tp.name)
}

func (tp *topic) awaitCommits(want ...int64) {
	tp.t.Helper()
	until(tp.t, "the commits are as expected", func() bool { return slices.Equal(tp.commits(), want) })
}

// assignment returns each member's partitions, or nil unless the group is stable.
func (tp *topic) assignment() map[string][]int32 {
	groups, err := tp.admin.DescribeConsumerGroups([]string{tp.group})
	if err != nil || len(groups) != 1 || groups[0].State != "Stable" {
		return nil
	}
	owned := map[string][]int32{}
	for memberID, member := range groups[0].Members {
		owned[memberID] = nil
		if assignment, err := member.GetMemberAssignment(); err == nil && assignment != nil {
			owned[memberID] = assignment.Topics[tp.name]
		}
	}
	return owned
}

// awaitMembers waits until the group has n members, who own every partition between them.
func (tp *topic) awaitMembers(n int) (owned map[string][]int32) {
	tp.t.Helper()
	until(tp.t, "the group is stable with "+strconv.Itoa(n)+" members", func() bool {
		owned = tp.assignment()
		return len(owned) == n && len(slices.Concat(slices.Collect(maps.Values(owned))...)) == tp.partitions
	})
	return owned
}

// expel removes a member from the group, as a session timeout would.
func (tp *topic) expel(memberID string) {
	tp.t.Helper()
	coordinator, err := tp.client.Coordinator(tp.group)
	require.NoError(tp.t, err)
	response, err := coordinator.LeaveGroup(&sarama.LeaveGroupRequest{Version: 2, GroupId: tp.group, MemberId: memberID})
	require.NoError(tp.t, err)
	require.Equal(tp.t, sarama.ErrNoError, response.Err)
}

// commit stores an offset for the group, which must have no members.
func (tp *topic) commit(partition int32, offset int64, metadata string) {
	tp.t.Helper()
	until(tp.t, "the offset is stored", func() bool {
		response, err := tp.admin.AlterConsumerGroupOffsets(tp.group,
			map[string]map[int32]sarama.OffsetAndMetadata{tp.name: {partition: {Offset: offset, Metadata: metadata, LeaderEpoch: -1}}}, nil)
		return err == nil && response.Errors[tp.name][partition] == sarama.ErrNoError
	})
}
