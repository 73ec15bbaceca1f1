//go:build ownkafka

package tests

import "testing"

func TestNewBatchCreatesNoTopicOnOwnKafka(t *testing.T) {
	t.Parallel()
	requireOnlyPublishBatchCreates(t, startOwnKafka(t, "MILLRACE_KAFKA_SETTINGS=auto.create.topics.enable=true").missingTopic())
}
