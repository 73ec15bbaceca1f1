package group

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
)

// protocolType is what every consumer calls its kind of group.
const protocolType = "consumer"

// joiner speaks the group protocol's JoinGroup and SyncGroup. One goroutine at a time may use it.
// It has a client of its own, because a join holds its connection until every member has joined.
type joiner struct {
	config      Config
	coordinator *conn.Coordinator
	control     *conn.Client // knows the brokers' addresses
	assignors   []sarama.BalanceStrategy

	memberID string // is empty until the coordinator has given one
	userData []byte // is what the last leader has asked to be told again
	// notBefore is when a process that this static member has replaced will have heard so.
	notBefore time.Time
}

// joinRequest is what a member tells its group.
type joinRequest struct {
	topics     counts
	owned      map[string][]int32 // holds the partitions that the member keeps through the join
	generation int32              // is the last that the member has joined with them; a leader may disregard an older claim
	onJoined   func(who conn.Identity, leads bool)
}

// joinResult is a member's place in a new generation.
type joinResult struct {
	joinRequest
	who        conn.Identity
	assignment map[string][]int32 // is never nil, and its partitions are sorted
	leads      bool
	planned    map[string]plannedTopic // is nil unless the member leads
	notBefore  time.Time               // is the earliest time for a delivery
}

func newJoiner(config Config, control *conn.Client) (*joiner, error) {
	assignors, err := Assignors(config.Sarama, config.Cooperative)
	if err != nil {
		return nil, err
	}
	own := conn.AtLeast(sarama.V2_4_0_0, config.Sarama) // That version gives a first join its id at once, and describes static members.
	own.Metadata.RefreshFrequency = 0
	client, err := conn.New(config.Brokers, own)
	if err != nil {
		return nil, err
	}
	return &joiner{
		config: config, coordinator: conn.NewCoordinator(client, config.Group), control: control,
		assignors: assignors, userData: config.Sarama.Consumer.Group.Member.UserData,
	}, nil
}

// join enters the group's next generation. While the coordinator is moving or loading, it tries again as sarama's Rebalance.Retry says.
func (j *joiner) join(ctx context.Context, request joinRequest) (joinResult, error) {
	settings := j.config.Sarama.Consumer.Group.Rebalance.Retry
	j.coordinator.Client.Seed(j.control.Addresses())
	for tries := 0; ; tries++ {
		result, err := j.tryJoin(ctx, request)
		if conn.Expelled(err) {
			j.memberID = ""
		}
		_, answered := errors.AsType[sarama.KError](err)
		if !answered || !conn.CoordinatorAway(err) || tries >= settings.Max || !retry.Sleep(settings.Backoff, ctx.Done()) {
			return result, err
		}
	}
}

func (j *joiner) tryJoin(ctx context.Context, request joinRequest) (result joinResult, err error) {
	var before *predecessor
	if j.memberID == "" && j.config.Sarama.Consumer.Group.InstanceId != "" {
		before, err = j.findPredecessor(request.topics)
		if err != nil {
			return result, err
		}
	}
	if before != nil {
		request.topics = before.topics
	}

	joined, err := j.sendJoin(request)
	if errors.Is(err, sarama.ErrMemberIdRequired) && ctx.Err() == nil {
		joined, err = j.sendJoin(request)
	}
	if before != nil { // The request may have taken effect also if it has failed.
		j.notBefore = time.Now().Add(j.fencingTime())
	}
	if errors.Is(err, sarama.ErrInconsistentGroupProtocol) {
		err = fmt.Errorf("no assignor in common with the other members (CooperativeRebalance does not mix with watermill-kafka's): %w", err)
	}
	if err != nil {
		return result, err
	}

	result = joinResult{joinRequest: request, who: conn.Identity{MemberID: joined.MemberId, Generation: joined.GenerationId}, notBefore: j.notBefore}
	result.leads = joined.LeaderId == joined.MemberId
	request.onJoined(result.who, result.leads)
	chosen := slices.IndexFunc(j.assignors, func(a sarama.BalanceStrategy) bool { return a.Name() == joined.GroupProtocol })
	if chosen < 0 {
		return result, fmt.Errorf("the group has chosen the assignor %q, which this member did not offer", joined.GroupProtocol)
	}
	if err := j.sync(j.assignors[chosen], joined, &result); err != nil {
		return result, err
	}
	if before != nil && (result.leads || joined.LeaderId == before.memberID) {
		result.leads, result.planned = true, before.planned // Kafka names the predecessor as the leader, so that its successor makes no plan.
	}
	return result, nil
}

func (j *joiner) sendJoin(request joinRequest) (response *sarama.JoinGroupResponse, err error) {
	config := j.coordinator.Client.Config()
	join := sarama.NewJoinGroupRequest(config.Version)
	join.GroupId, join.MemberId, join.ProtocolType = j.config.Group, j.memberID, protocolType
	join.SessionTimeout = int32(config.Consumer.Group.Session.Timeout.Milliseconds())
	join.RebalanceTimeout = int32(config.Consumer.Group.Rebalance.Timeout.Milliseconds())
	join.GroupInstanceId = j.coordinator.InstanceID(conn.Identity{})
	for _, assignor := range j.assignors {
		if err := join.AddGroupProtocolMetadata(assignor.Name(), j.subscription(assignor, request)); err != nil {
			return nil, err
		}
	}

	err = j.coordinator.Request(func(broker *sarama.Broker) (err error) {
		response, err = broker.JoinGroup(join)
		if err != nil {
			return err
		}
		if response.Err == sarama.ErrNoError || response.Err == sarama.ErrMemberIdRequired {
			j.memberID = response.MemberId
		}
		return conn.Refusal(response.Err)
	})
	j.count("join", err)
	return response, err
}

// subscription returns what the member tells the leader, should the group choose an assignor.
func (j *joiner) subscription(assignor sarama.BalanceStrategy, request joinRequest) *sarama.ConsumerGroupMemberMetadata {
	s := &sarama.ConsumerGroupMemberMetadata{Version: 1, Topics: slices.Sorted(maps.Keys(request.topics)), UserData: j.userData, GenerationID: -1}
	if j.config.Sarama.Version.IsAtLeast(sarama.V3_2_0_0) {
		s.Version = 2 // This version names the generation of what is owned.
	}
	for _, topic := range slices.Sorted(maps.Keys(request.owned)) {
		s.OwnedPartitions = append(s.OwnedPartitions, &sarama.OwnedPartition{Topic: topic, Partitions: slices.Sorted(slices.Values(request.owned[topic]))})
		s.GenerationID = request.generation
	}
	tellCounts(s, request.topics)
	// sarama's cooperative assignor tells the generation too, and would know only of those in which a sync has succeeded.
	if sticky, ok := assignor.(sarama.OnAssignmentBalanceStrategy); ok && len(request.owned) > 0 && sameKind(assignor, sarama.NewBalanceStrategyCooperativeSticky()) {
		sticky.OnAssignment(&sarama.ConsumerGroupMemberAssignment{Topics: request.owned}, request.generation)
	}
	if own, ok := assignor.(sarama.SubscriptionUserDataBalanceStrategy); ok {
		if data, err := own.SubscriptionUserData(slices.Clone(s.Topics)); err == nil { // sarama's contract is to join all the same.
			s.UserData = data
		}
	}
	return s
}

// sync hands in the plan if the member leads, and sets the result's assignment.
func (j *joiner) sync(assignor sarama.BalanceStrategy, joined *sarama.JoinGroupResponse, result *joinResult) (err error) {
	request := &sarama.SyncGroupRequest{GroupId: j.config.Group, MemberId: joined.MemberId, GenerationId: joined.GenerationId}
	if id := j.coordinator.InstanceID(result.who); id != nil {
		request.Version, request.GroupInstanceId = 3, id
	}
	if result.leads {
		result.planned, err = j.assign(assignor, joined, request)
		if err != nil {
			return fmt.Errorf("assign the group's partitions: %w", err)
		}
	}

	assignment := &sarama.ConsumerGroupMemberAssignment{}
	err = j.coordinator.Request(func(broker *sarama.Broker) error {
		response, err := broker.SyncGroup(request)
		if err == nil {
			err = conn.Refusal(response.Err)
		}
		if err == nil && len(response.MemberAssignment) > 0 {
			assignment, err = response.GetMemberAssignment()
		}
		return err
	})
	j.count("sync", err)
	if err != nil {
		return err
	}

	j.userData = assignment.UserData
	if j.userData == nil {
		j.userData = j.config.Sarama.Consumer.Group.Member.UserData
	}
	if own, ok := assignor.(sarama.OnAssignmentBalanceStrategy); ok {
		own.OnAssignment(assignment, joined.GenerationId)
	}
	result.assignment = map[string][]int32{}
	for topic, partitions := range assignment.Topics {
		result.assignment[topic] = slices.Sorted(slices.Values(partitions))
	}
	return nil
}

// count keeps the counters that sarama's own ConsumerGroup has in the config's MetricRegistry.
func (j *joiner) count(step string, err error) {
	registry := j.config.Sarama.MetricRegistry
	if registry == nil {
		return
	}
	metrics.GetOrRegisterCounter("consumer-group-"+step+"-total-"+j.config.Group, registry).Inc(1)
	failed := metrics.GetOrRegisterCounter("consumer-group-"+step+"-failed-"+j.config.Group, registry)
	if err != nil {
		failed.Inc(1)
	}
}
