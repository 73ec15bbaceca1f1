package tests

import (
	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// deny refuses all access to the topic, or joining and committing to the group, until allow is called.
func (tp *topic) deny(kind sarama.AclResourceType) (allow func()) {
	tp.t.Helper()
	switch {
	case tp.fake == nil && kind == sarama.AclResourceTopic:
		return tp.denyByACL(kind, sarama.AclOperationAll)
	case tp.fake == nil:
		return tp.denyByACL(kind, sarama.AclOperationRead)
	case kind == sarama.AclResourceTopic:
		return tp.fake.Fault(kfake.Fault{Topic: tp.name, Err: kerr.TopicAuthorizationFailed, Count: -1}).Remove
	default:
		return tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup, kmsg.OffsetCommit}, Group: tp.group, Err: kerr.GroupAuthorizationFailed, Count: -1}).Remove
	}
}

// hideSettings refuses to describe the topic's settings.
func (tp *topic) hideSettings() {
	tp.t.Helper()
	if tp.fake == nil {
		tp.t.Cleanup(tp.denyByACL(sarama.AclResourceTopic, sarama.AclOperationDescribeConfigs))
		return
	}
	tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
}

func (tp *topic) denyByACL(kind sarama.AclResourceType, operation sarama.AclOperation) (allow func()) {
	tp.t.Helper()
	require.NoError(tp.t, tp.admin.CreateACLs([]*sarama.ResourceAcls{{
		Resource: sarama.Resource{ResourceType: kind, ResourceName: tp.name, ResourcePatternType: sarama.AclPatternLiteral},
		Acls: []*sarama.Acl{
			{Principal: "User:*", Host: "*", Operation: sarama.AclOperationAll, PermissionType: sarama.AclPermissionAllow},
			{Principal: "User:*", Host: "*", Operation: operation, PermissionType: sarama.AclPermissionDeny},
		},
	}}))
	filter := sarama.AclFilter{
		ResourceType: kind, ResourceName: &tp.name, ResourcePatternTypeFilter: sarama.AclPatternLiteral,
		Operation: sarama.AclOperationAny, PermissionType: sarama.AclPermissionAny,
	}
	awaitACLs := func(n int) {
		until(tp.t, "the ACL has changed", func() bool {
			acls, err := tp.admin.ListAcls(filter)
			return err == nil && len(acls) == n
		})
	}
	awaitACLs(1)
	return func() {
		_, err := tp.admin.DeleteACL(filter, false)
		require.NoError(tp.t, err)
		awaitACLs(0)
	}
}
