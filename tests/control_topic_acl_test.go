package tests

import (
	"slices"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/control"
)

// allowOnly replaces the ACLs of the topic, or of the group of its name. With no operations, it removes them, which allows everything.
func (tp *topic) allowOnly(kind sarama.AclResourceType, operations ...sarama.AclOperation) {
	tp.t.Helper()
	filter := sarama.AclFilter{
		ResourceType: kind, ResourceName: &tp.name, ResourcePatternTypeFilter: sarama.AclPatternLiteral,
		Operation: sarama.AclOperationAny, PermissionType: sarama.AclPermissionAny,
	}
	awaitACLs := func(n int) {
		until(tp.t, "the ACLs have changed", func() bool {
			found, err := tp.admin.ListAcls(filter)
			return err == nil && (n == 0 && len(found) == 0 || len(found) == 1 && len(found[0].Acls) == n)
		})
	}
	require.NoError(tp.t, second(tp.admin.DeleteACL(filter, false)))
	awaitACLs(0)
	if len(operations) == 0 {
		return
	}
	acls := &sarama.ResourceAcls{Resource: sarama.Resource{ResourceType: kind, ResourceName: tp.name, ResourcePatternType: sarama.AclPatternLiteral}}
	for _, operation := range operations {
		acls.Acls = append(acls.Acls, &sarama.Acl{Principal: "User:*", Host: "*", Operation: operation, PermissionType: sarama.AclPermissionAllow})
	}
	require.NoError(tp.t, tp.admin.CreateACLs([]*sarama.ResourceAcls{acls}))
	awaitACLs(len(operations))
}

// This follows the table in docs/control-format.md. Each call is also refused with the rights of the row above.
func TestDocumentedACLsOfControlAreEnough(t *testing.T) {
	t.Parallel()
	const (
		topicACL, groupACL            = sarama.AclResourceTopic, sarama.AclResourceGroup
		describe, read, write, create = sarama.AclOperationDescribe, sarama.AclOperationRead, sarama.AclOperationWrite, sarama.AclOperationCreate
	)
	tp := newTopic(t, 1)
	if tp.fake != nil {
		t.Skip("this needs Apache Kafka's authorizer")
	}
	operator, q := tp.steerer(), tp.queue()
	q.park("so that the topics exist")
	records := operator.records
	t.Cleanup(func() {
		tp.allowOnly(groupACL)
		for _, restricted := range []*topic{tp, records, q.letters, q.state} {
			restricted.allowOnly(topicACL)
		}
	})
	tp.publish(5)
	ctx := t.Context()

	// A member, and an operator of a live group.
	tp.allowOnly(groupACL, read)
	tp.allowOnly(topicACL, read)
	records.allowOnly(topicACL, read, write, create)
	tp.commit(0, 0, "")
	require.NoError(t, second(operator.Pause(ctx, operator.whole(), control.PauseOptions{})))
	records.allowOnly(topicACL, read, write)
	m := tp.subscribeWired(tp.wiredControl())
	operator.awaitReports(1)
	operator.skip(0, control.SkipOptions{})
	m.stop()
	require.Empty(t, slices.Concat(m.logs.matching("ERROR"), m.control.logs.matching("ERROR")))

	// Looking.
	tp.allowOnly(groupACL, describe)
	tp.allowOnly(topicACL, describe)
	records.allowOnly(topicACL, read)
	operator = tp.steerer()
	status := operator.status()
	require.Empty(t, status.Warnings)
	require.Equal(t, []int64{1, 4}, []int64{int64(len(status.Pauses)), status.Partitions[0].Lag})
	groups, err := operator.List(ctx)
	require.NoError(t, err)
	require.Contains(t, groups, control.Group{Name: tp.group, State: "Empty", Topics: []string{tp.name}, Lag: 4, Paused: true})
	require.NoError(t, second(operator.PlanRewind(ctx, operator.whole(), control.Oldest(), control.RewindOptions{})))

	// Pausing and limiting.
	resume := func() error { return second(operator.Resume(ctx, operator.whole(), control.ResumeOptions{})) }
	require.ErrorIs(t, resume(), sarama.ErrTopicAuthorizationFailed)
	records.allowOnly(topicACL, read, write)
	require.NoError(t, resume())

	// Skipping and rewinding a stopped group.
	skip := func(offset int64, options control.SkipOptions) error {
		return second(operator.Skip(operator.ctx(), operator.only(0), offset, options))
	}
	rewind := func() error {
		return second(operator.Rewind(operator.ctx(), operator.whole(), control.Oldest(), control.RewindOptions{}))
	}
	require.ErrorIs(t, skip(1, control.SkipOptions{}), sarama.ErrTopicAuthorizationFailed)
	tp.allowOnly(topicACL, read)
	require.ErrorContains(t, skip(1, control.SkipOptions{}), "not authorized")
	tp.allowOnly(groupACL, read)
	require.NoError(t, skip(1, control.SkipOptions{}))
	require.NoError(t, rewind())

	// Parking there.
	parking := control.SkipOptions{Park: true, Queue: q.letters.name}
	q.letters.allowOnly(topicACL, read)
	q.state.allowOnly(topicACL, read)
	require.ErrorContains(t, skip(2, parking), "not authorized")
	q.letters.allowOnly(topicACL, read, write)
	require.NoError(t, skip(2, parking))
}
