package tests

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The broker would sit out the whole wait for such a request, though it has the records.
func TestBacklogIsNeverAskedForLessThanTheBrokerIsToWaitFor(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.publishBacklog()
	var hopeless atomic.Int32
	tp.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fetch := request.(*kmsg.FetchRequest)
		if asked := fetch.Topics[0].Partitions[0]; asked.FetchOffset < 3000 && asked.PartitionMaxBytes < fetch.MinBytes {
			hopeless.Add(1)
		}
		return nil, nil, false
	})
	config := tp.config(plain)
	config.OverwriteSaramaConfig.Consumer.Fetch.Min = 500_000
	var l ledger
	tp.subscribe(config).handle(l.ack)
	l.requireEachOnceInOrder(tp)
	require.Zero(t, hopeless.Load())
}
