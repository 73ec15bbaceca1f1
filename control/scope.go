package control

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/control/internal/cluster"
	"github.com/millrace/millrace/control/internal/store"
	"github.com/millrace/millrace/internal/author"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/steer"
)

// mostListed bounds the names in an error.
const mostListed = 10

// ErrNotFound is in the error for a group, a topic or a partition that does not exist. That error lists those that do.
var ErrNotFound = errors.New("not found")

// Scope is a group, one of its topics, or some partitions of that topic.
type Scope struct {
	Group      string
	Topic      string  // Topic is empty for all.
	Partitions []int32 // Partitions is empty for all. It needs a Topic.
}

func (s Scope) has(topic string, partition int32) bool {
	return (s.Topic == "" || s.Topic == topic) && (len(s.Partitions) == 0 || slices.Contains(s.Partitions, partition))
}

// newNote says who acts now, and why. An empty by stands for the process's user.
func newNote(by, reason string) (steer.Note, error) {
	by, err := author.Name(by, reason)
	return steer.Note{By: by, Reason: reason, At: time.Now().UTC()}, err
}

// survey is what a call has found out about a group.
type survey struct {
	*cluster.Group
	topics  map[string]conn.TopicInfo // holds those that the group reads, has commits for or has orders for
	reports *store.Reports
	// controlErr is why the control topic could not be read, or nil. The orders and the reports may then be missing or old.
	controlErr error
}

// survey fails if the group does not exist.
func (k *call) survey(name string) (*survey, error) {
	if name == "" {
		return nil, errors.New("invalid Group: it is empty")
	}
	synced := make(chan error, 1)
	go func() { synced <- k.log.Sync(k.ctx) }()
	group, err := k.cluster.Group(name)
	controlErr := <-synced
	if err != nil {
		return nil, err
	}
	s := &survey{Group: group, reports: store.NewReports(k.cluster.Client, k.config.Topic, name), controlErr: controlErr}
	if controlErr == nil {
		s.controlErr = s.readReports()
	}

	// An order keeps its group and its topic known, so that it can be lifted after their commits have expired.
	topics, orders := group.Topics(), k.orders(name)
	for _, o := range orders {
		if o.Topic != "" {
			topics = append(topics, o.Topic)
		}
	}
	for _, m := range group.Members {
		if report := s.reports.Of(m.ID); report != nil {
			for _, p := range report.Partitions {
				topics = append(topics, p.Topic)
			}
		}
	}
	if group.State == "Dead" && len(topics)+len(orders) == 0 {
		names, err := k.cluster.Groups(k.config.Topic)
		if err != nil || !slices.Contains(names, name) {
			return nil, errors.Join(fmt.Errorf("group %q %w; the cluster has %s", name, ErrNotFound, listed(names, name)), err)
		}
	}
	slices.Sort(topics)
	s.topics, err = k.cluster.Topics(slices.Compact(topics))
	return s, err
}

// orders returns those that the control topic holds for a group, as far as it has been read.
func (c *Client) orders(group string) (orders steer.Orders) {
	c.log.With(func(v store.View) {
		if v.Exists {
			orders = v.Board.Group(group).Stored(time.Now())
		}
	})
	return orders
}

// readReports brings the members' reports up to date.
func (s *survey) readReports() error {
	const horizon = 15 * time.Minute // A member without Control would have each call read all the reports.
	if len(s.Members) == 0 {
		return nil
	}
	return s.reports.Update(time.Now().Add(-horizon), func() bool {
		return !slices.ContainsFunc(s.Members, func(m cluster.Member) bool { return s.reports.Of(m.ID) == nil })
	})
}

// surveyFor is survey for a change, which needs the control topic and a scope that exists.
func (k *call) surveyFor(scope Scope) (*survey, error) {
	if scope.Topic == "" && len(scope.Partitions) > 0 {
		return nil, errors.New("invalid Partitions: they need a Topic")
	}
	s, err := k.survey(scope.Group)
	if err != nil {
		return nil, err
	}
	if s.controlErr != nil {
		return nil, fmt.Errorf("cannot read the control topic: %w", s.controlErr)
	}
	info, known := s.topics[scope.Topic]
	if scope.Topic != "" && !known {
		return nil, fmt.Errorf("topic %q %w in group %q, which has %s", scope.Topic, ErrNotFound, s.Name, listed(slices.Sorted(maps.Keys(s.topics)), scope.Topic))
	}
	for _, partition := range scope.Partitions {
		if partition < 0 || info.Err == nil && partition >= info.Partitions {
			return nil, fmt.Errorf("partition %d %w in topic %q, which has 0 to %d", partition, ErrNotFound, scope.Topic, info.Partitions-1)
		}
	}
	return s, nil
}

// partitions returns those of a scope whose topics can be used, sorted.
func (s *survey) partitions(scope Scope) (all []offsets.TopicPartition) {
	for topic, info := range s.topics {
		for partition := range info.Partitions {
			if scope.has(topic, partition) {
				all = append(all, offsets.TopicPartition{Topic: topic, Partition: partition})
			}
		}
	}
	slices.SortFunc(all, offsets.TopicPartition.Compare)
	return all
}

// listed quotes some names. Those that begin as the misspelt one does come first.
func listed(names []string, misspelt string) string {
	if len(names) == 0 {
		return "none"
	}
	shared := func(name string) (n int) {
		for n < min(len(name), len(misspelt)) && name[n] == misspelt[n] {
			n++
		}
		return n
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(shared(b), shared(a)) })
	var quoted []string
	for _, name := range names[:min(mostListed, len(names))] {
		quoted = append(quoted, strconv.Quote(name))
	}
	if more := len(names) - len(quoted); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), more)
	}
	return strings.Join(quoted, ", ")
}
