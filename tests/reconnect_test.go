//go:build reconnect

// The test here restarts the cluster of kafka/cluster.sh, so it needs that to itself. Run it
// without -race: Watermill's case reads its list of published messages while it still appends.

package tests

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	suite "github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/require"
)

const clusterScript = "kafka/cluster.sh"

func TestWatermillReconnect(t *testing.T) {
	for i, s := range eachKind {
		// Each restart takes long, so the models that share a handler share the memberships.
		for _, s.membership = range [][]membership{anyMembership, anyMembership, anyMembership, {eager, groupless}, {cooperative}}[i] {
			testID := suite.NewTestID()
			t.Run(s.String()+"/"+testID.String(), func(t *testing.T) {
				requireClusterUp(t)
				c := newConformance(t, s)
				features := c.features()
				features.RestartServiceCommand = []string{clusterScript, "restart"}
				suite.TestReconnect(t, suite.TestContext{TestID: testID, Features: features},
					func(t *testing.T) (message.Publisher, message.Subscriber) {
						pub, sub := c.pubSub(t)
						counted := &countingPublisher{pub, make(chan struct{}, reconnectMessages)}
						return counted, patientSubscriber{sub.(tidySubscriber), counted.published}
					})
				requireClusterUp(t)
			})
		}
	}
}

// requireClusterUp waits for restarts that the suite began and did not wait for.
func requireClusterUp(t *testing.T) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), clusterScript, "brokers").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Equal(t, strings.TrimSpace(string(out)), os.Getenv("MILLRACE_TEST_BROKERS"))
}

// reconnectMessages is how many messages the case publishes.
const reconnectMessages = 10_000

type countingPublisher struct {
	message.Publisher
	published chan struct{}
}

func (p *countingPublisher) Publish(topic string, msgs ...*message.Message) error {
	err := p.Publisher.Publish(topic, msgs...)
	if err == nil {
		p.published <- struct{}{}
	}
	return err
}

// patientSubscriber holds the last new message back until every Publish has returned. The case
// lists a message as published only then, but compares its lists as soon as the last one arrives.
type patientSubscriber struct {
	tidySubscriber
	published chan struct{}
}

func (s patientSubscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	in, err := s.tidySubscriber.Subscribe(ctx, topic)
	out := make(chan *message.Message)
	if err == nil {
		go func() {
			seen := map[string]bool{}
			for msg := range in {
				if seen[msg.UUID] = true; len(seen) == reconnectMessages {
					for range reconnectMessages {
						<-s.published
					}
					time.Sleep(quiet) // The case gives no sign that it has listed the last message.
					out <- msg
					return
				}
				out <- msg
			}
		}()
	}
	return out, err
}
