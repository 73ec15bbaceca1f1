//go:build ownkafka

package tests

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRequestsStayWithinTheLimitThatTheBrokerTellsOnOwnKafka(t *testing.T) {
	t.Parallel()
	tp := startOwnKafka(t, "MILLRACE_KAFKA_SETTINGS=socket.request.max.bytes=300000").missingTopic()
	tp.create(8)
	require.NoError(t, tp.publisher().Publish(tp.name, numbered(95, 52_300, 40)...))
	written := tp.written()
	require.Len(t, written, 95)
	requireKeysInOrder(t, written)
}

func TestNewBatchCreatesNoTopicOnOwnKafka(t *testing.T) {
	t.Parallel()
	requireOnlyPublishBatchCreates(t, startOwnKafka(t, "MILLRACE_KAFKA_SETTINGS=auto.create.topics.enable=true").missingTopic())
}
