// Package cluster asks Kafka about consumer groups, for an operator. It changes nothing by itself.
package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/commit"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/statelog"
)

// Cluster makes the requests of one call. It is safe for concurrent use.
type Cluster struct {
	*statelog.Client
	Logger watermill.LoggerAdapter
}

// Group is what a coordinator says of a consumer group.
type Group struct {
	Name    string
	State   string   // is Kafka's word, and "Dead" for a group that it does not know
	Members []Member // are sorted by id
	Commits map[offsets.TopicPartition]commit.Commit

	// These are known only while the group is Stable.
	Owners     map[offsets.TopicPartition]string
	Subscribed []string
}

// Member is one of a Group's.
type Member struct{ ID, ClientID, Host string }

// Stable reports whether every member has its assignment.
func (g *Group) Stable() bool { return g.State == "Stable" }

// CommitOf returns a partition's commit, whose Offset is commit.None if there is none.
func (g *Group) CommitOf(p offsets.TopicPartition) offsets.Commit {
	if stored, ok := g.Commits[p]; ok {
		return stored.Commit
	}
	return offsets.Commit{Offset: commit.None}
}

// Topics returns those that the group reads or has commits for, sorted.
func (g *Group) Topics() []string {
	topics := slices.Clone(g.Subscribed)
	for p := range g.Commits {
		topics = append(topics, p.Topic)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// Store returns the group's commits, on a connection of the Cluster.
func (c Cluster) Store(k *conn.Client, group string) *commit.Store {
	return commit.NewStore(k, group, k.Config(), c.Logger)
}

// Group describes a group, whether or not it exists.
func (c Cluster) Group(name string) (*Group, error) {
	var g *Group
	err := c.Persist(func(k *conn.Client) error {
		coordinator := conn.NewCoordinator(k, name)
		description, err := coordinator.Describe()
		if err == nil {
			g = describe(name, description)
			g.Commits, err = c.Store(k, name).FetchAll()
		}
		if conn.CoordinatorAway(err) {
			_ = k.RefreshCoordinator(name) // The next try tells of a failure.
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("group %q: %w", name, err)
	}
	return g, nil
}

func describe(name string, description *sarama.GroupDescription) *Group {
	g := &Group{Name: name, State: description.State, Owners: map[offsets.TopicPartition]string{}}
	for id, m := range description.Members {
		g.Members = append(g.Members, Member{id, m.ClientId, m.ClientHost})
		if !g.Stable() || description.ProtocolType != "consumer" {
			continue
		}
		if subscription, err := m.GetMemberMetadata(); err == nil && subscription != nil {
			g.Subscribed = append(g.Subscribed, subscription.Topics...)
		}
		if assignment, err := m.GetMemberAssignment(); err == nil && assignment != nil {
			for topic, partitions := range assignment.Topics {
				for _, partition := range partitions {
					g.Owners[offsets.TopicPartition{Topic: topic, Partition: partition}] = id
				}
			}
		}
	}
	slices.SortFunc(g.Members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	return g
}

// Groups returns the names of the consumer groups that the client may describe, sorted. anyTopic need not exist.
func (c Cluster) Groups(anyTopic string) ([]string, error) {
	var kinds map[string]string
	err := c.Persist(func(k *conn.Client) error {
		// Each broker lists only its own groups, and the client may know just a coordinator, or a broker that is gone.
		err := k.RefreshMetadata(anyTopic)
		if err != nil && !errors.Is(err, sarama.ErrUnknownTopicOrPartition) && !errors.Is(err, sarama.ErrTopicAuthorizationFailed) {
			return err
		}
		admin, err := conn.BorrowAdmin(k, anyTopic)
		if err == nil {
			kinds, err = admin.ListConsumerGroups()
		}
		return err
	})
	maps.DeleteFunc(kinds, func(_, kind string) bool { return kind != "consumer" && kind != "" }) // A group that has only had commits has no kind.
	return slices.Sorted(maps.Keys(kinds)), err
}

// Topics returns what the brokers say of some topics. Each has its own Err.
func (c Cluster) Topics(names []string) (found map[string]conn.TopicInfo, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	err = c.Persist(func(k *conn.Client) error {
		found, err = k.Lookup(conn.Question{Topics: names})
		return err
	})
	return found, err
}

// Offsets returns the partitions' offsets at a place, as conn.OffsetsAt does. It tries twice, and returns those that it could get.
func (c Cluster) Offsets(place int64, isolation sarama.IsolationLevel, partitions []offsets.TopicPartition) (map[offsets.TopicPartition]int64, error) {
	found := map[offsets.TopicPartition]int64{}
	if len(partitions) == 0 {
		return found, nil
	}
	byTopic := map[string][]int32{}
	for _, p := range partitions {
		byTopic[p.Topic] = append(byTopic[p.Topic], p.Partition)
	}
	ask := func(k *conn.Client) error {
		_ = k.RefreshMetadata(slices.Sorted(maps.Keys(byTopic))...) // A failure shows below, for its own topic.
		answers, failures := conn.OffsetsAt(place, isolation, k, byTopic)
		var errs []error
		for topic, byPartition := range answers {
			errs = append(errs, statelog.About(topic, failures[topic]))
			for partition, offset := range byPartition {
				found[offsets.TopicPartition{Topic: topic, Partition: partition}] = offset
			}
		}
		return errors.Join(errs...)
	}
	if c.Once(ask) == nil {
		return found, nil
	}
	return found, c.Once(ask)
}
