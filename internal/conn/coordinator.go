package conn

import (
	"errors"
	"sync/atomic"

	"github.com/IBM/sarama"
)

// MetadataPerRequest bounds the metadata of the commits in one request, which the broker stores as one record batch.
const MetadataPerRequest = 256 << 10

// Identity is who speaks to a group's coordinator. The coordinator refuses an
// old generation, which keeps a late commit from overwriting the next owner's.
type Identity struct {
	MemberID   string
	Generation int32
}

// Outsider is the Identity of one who is no member. Its commits are accepted only while the group has no members.
var Outsider = Identity{Generation: sarama.GroupGenerationUndefined}

// Coordinator sends requests to the broker that coordinates a group. It is safe for concurrent use.
// sarama remembers that broker for good, so a Coordinator has it looked up again after a failure.
type Coordinator struct {
	Client *Client
	Group  string
	stale  atomic.Bool
}

// NewCoordinator returns a Coordinator that uses the connections of client.
func NewCoordinator(client *Client, group string) *Coordinator {
	return &Coordinator{Client: client, Group: group}
}

// Request calls send with the coordinator, and returns its error. send returns a refusal as a sarama.KError.
func (c *Coordinator) Request(send func(*sarama.Broker) error) error {
	if c.stale.Load() {
		if err := c.Client.RefreshCoordinator(c.Group); err != nil {
			return err
		}
		c.stale.Store(false)
	}
	broker, err := c.Client.Coordinator(c.Group)
	if err != nil {
		return err
	}
	err = send(broker)
	if _, answered := errors.AsType[sarama.KError](err); err != nil && !answered {
		Hangup(broker)
	}
	if CoordinatorAway(err) {
		c.stale.Store(true)
	}
	return err
}

// InstanceID returns what a request of who gives as its static member's id, or nil.
func (c *Coordinator) InstanceID(who Identity) *string {
	if id := c.Client.Config().Consumer.Group.InstanceId; id != "" && who != Outsider {
		return &id
	}
	return nil
}

// Describe returns the group's state and members. A group that does not exist has the state "Dead".
func (c *Coordinator) Describe() (group *sarama.GroupDescription, err error) {
	request := &sarama.DescribeGroupsRequest{Groups: []string{c.Group}}
	if c.Client.Config().Version.IsAtLeast(sarama.V2_4_0_0) {
		request.Version = 4 // This is the first to name static members.
	}
	err = c.Request(func(broker *sarama.Broker) error {
		response, err := broker.DescribeGroups(request)
		if err != nil {
			return err
		}
		if len(response.Groups) != 1 {
			return sarama.ErrIncompleteResponse
		}
		group = response.Groups[0]
		if code := sarama.KError(group.ErrorCode); code != sarama.ErrGroupIDNotFound {
			return Refusal(code)
		}
		group.State = "Dead"
		return nil
	})
	return group, err
}

// FetchOffsets sends a request that asks for stable offsets if the broker can tell them. sarama steps
// down to an old broker's version by itself, and then refuses to encode the field that the version lacks.
func FetchOffsets(broker *sarama.Broker, request *sarama.OffsetFetchRequest, stable bool) (*sarama.OffsetFetchResponse, error) {
	const firstStable = 7
	request.RequireStable = stable && request.Version >= firstStable
	response, err := broker.FetchOffset(request)
	if _, refused := errors.AsType[sarama.PacketEncodingError](err); refused && request.Version < firstStable {
		request.RequireStable = false
		return broker.FetchOffset(request)
	}
	return response, err
}
