package cluster

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// GoneOnWithout returns nil if the group has a settled generation that lacks the process.
// A static member is known by its instance id, which is empty for any other.
func (c *Cluster) GoneOnWithout(ctx context.Context, group workload.Group, p history.Process, instance string) error {
	request := kmsg.NewPtrDescribeGroupsRequest()
	request.Groups = []string{group.Name}
	response, err := request.RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(response.Groups[0].ErrorCode)
	}
	if err != nil {
		return err
	}
	if state := response.Groups[0].State; state != "Stable" {
		return fmt.Errorf("the group's state is %s", state)
	}
	for _, member := range response.Groups[0].Members {
		if member.ClientID == p.String() || member.InstanceID != nil && *member.InstanceID == instance {
			return fmt.Errorf("%v is still in the group", p)
		}
	}
	return nil
}
