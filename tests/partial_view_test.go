package tests

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

// partialView is a family with two kinds of user: one sees both topics, and the other only the open one.
type partialView struct {
	*family
	open, closed        *topic
	trusted, restricted func(*millrace.SubscriberConfig)
}

// newPartialView uses the listener in MILLRACE_TEST_SECURED, or else kfake.
func newPartialView(t *testing.T) partialView {
	t.Helper()
	if os.Getenv("MILLRACE_TEST_SECURED") == "" {
		return fakePartialView(t)
	}
	tp, broker, user, caFile := scramCluster(t, secret)
	v := partialView{family: &family{tp.cluster, tp.group}, open: tp, trusted: func(*millrace.SubscriberConfig) {}}
	v.closed = v.add("closed", 4)
	require.NoError(t, v.admin.CreateACLs([]*sarama.ResourceAcls{{
		Resource: sarama.Resource{ResourceType: sarama.AclResourceTopic, ResourceName: v.closed.name, ResourcePatternType: sarama.AclPatternLiteral},
		Acls: []*sarama.Acl{
			{Principal: "User:*", Host: "*", Operation: sarama.AclOperationAll, PermissionType: sarama.AclPermissionAllow},
			{Principal: "User:" + user, Host: "*", Operation: sarama.AclOperationAll, PermissionType: sarama.AclPermissionDeny},
		},
	}}))
	pool := x509.NewCertPool()
	require.True(t, pool.AppendCertsFromPEM([]byte(readAll(t, caFile))))
	v.restricted = func(config *millrace.SubscriberConfig) {
		config.Brokers = []string{broker}
		config.OverwriteSaramaConfig.Net.TLS.Enable, config.OverwriteSaramaConfig.Net.TLS.Config = true, &tls.Config{RootCAs: pool}
		require.NoError(t, millrace.UseSCRAM(config.OverwriteSaramaConfig, sarama.SASLTypeSCRAMSHA256, user, secret))
	}
	return v
}

func fakePartialView(t *testing.T) partialView {
	t.Helper()
	const group, open, closed = "group", "group.open", "group.closed"
	mayRead := func(kind kmsg.ACLResourceType, name string) kfake.ACL {
		return kfake.ACL{Resource: kind, Name: name, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: kmsg.ACLOperationRead, Allow: true}
	}
	fake := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, open), kfake.SeedTopics(4, closed), kfake.EnableSASL(), kfake.EnableACLs(),
		kfake.Superuser("PLAIN", "trusted", "password"),
		kfake.User("PLAIN", "restricted", "password", mayRead(kmsg.ACLResourceTypeGroup, group), mayRead(kmsg.ACLResourceTypeTopic, open)))
	t.Cleanup(fake.Close)
	logIn := func(config *sarama.Config, user string) {
		config.Net.SASL.Enable, config.Net.SASL.User, config.Net.SASL.Password = true, user, "password"
	}

	c := &cluster{t: t, brokers: fake.ListenAddrs(), fake: fake}
	settings := producerConfig()
	logIn(settings, "trusted")
	c.connect(settings)
	return partialView{
		family:     &family{c, group},
		open:       &topic{cluster: c, name: open, group: group, partitions: 1, published: map[int32]int{}},
		closed:     &topic{cluster: c, name: closed, group: group, partitions: 4, published: map[int32]int{}},
		trusted:    func(config *millrace.SubscriberConfig) { logIn(config.OverwriteSaramaConfig, "trusted") },
		restricted: func(config *millrace.SubscriberConfig) { logIn(config.OverwriteSaramaConfig, "restricted") },
	}
}

// publish writes a record to each partition of both topics, as a user who may.
func (v partialView) publish() {
	v.t.Helper()
	producer, err := sarama.NewSyncProducerFromClient(v.client)
	require.NoError(v.t, err)
	defer func() { require.NoError(v.t, producer.Close()) }()
	for _, tp := range []*topic{v.open, v.closed} {
		for partition := range int32(tp.partitions) {
			require.NoError(v.t, producer.SendMessages([]*sarama.ProducerMessage{tp.nextRecord(partition, nil)}))
		}
	}
}

func TestLeaderAssignsATopicThatItMayNotSee(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		membership membership
		assignor   sarama.BalanceStrategy
		wantsBoth  bool // the leader subscribes to the closed topic too
	}{
		"default":                  {membership: eager},
		"cooperative":              {membership: cooperative},
		"roundrobin":               {membership: eager, assignor: sarama.NewBalanceStrategyRoundRobin()},
		"the leader asks for both": {membership: eager, wantsBoth: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newPartialView(t)
			start := func(logIn func(*millrace.SubscriberConfig)) *member {
				config := v.config(setup{model: plain.model, membership: c.membership})
				if c.assignor != nil {
					config.OverwriteSaramaConfig.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{c.assignor}
				}
				logIn(&config)
				return v.start(config)
			}
			leader := start(v.restricted)
			until(t, "the leader sees only the open topic", func() bool {
				_, openErr := leader.PartitionOffset(v.open.name)
				_, closedErr := leader.PartitionOffset(v.closed.name)
				return openErr == nil && errors.Is(closedErr, sarama.ErrTopicAuthorizationFailed)
			})
			var l ledgers
			leader.serve(l.ack, v.open)
			v.open.awaitMembers(1)
			if c.wantsBoth {
				leader.serve(l.ack, v.closed)
			}

			follower := start(v.trusted)
			follower.serve(l.ack, v.closed)
			follower.awaitOwning(v.closed, 4)
			v.publish()
			l.requireEachOnceInOrder(v.open, v.closed)

			require.NoError(t, v.admin.CreatePartitions(v.closed.name, 6, nil, false))
			follower.awaitOwning(v.closed, 6)
		})
	}
}
