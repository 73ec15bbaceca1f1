package tests

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

func TestCheckpointThatNamesAMessageBehindANackOfItsKeyLeavesItToTheNextOwner(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "aba"), newDesk(t)
	config := tp.config(byKey)
	config.NackResendSleep = time.Hour
	m := tp.consumeBacklog(config, d.handle)
	c := d.expect(0, 1, 2)
	c.msgs[0].Nack()
	require.NoError(t, millrace.Checkpoint(c.ctx, c.msgs[2]))
	c.answer(nil)
	m.stop()

	tp.publishKeys("a")
	config.BatchConsumerConfig = &millrace.BatchConsumerConfig{MaxBatchSize: 2, MaxWaitTime: time.Hour}
	tp.consumeBatches(config, d.handle)
	d.expect(0, 2)
}
