package tests

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestSubscribeThatIsCancelledWhileTheTransactionCoordinatorIsAwaySaysSo(t *testing.T) {
	t.Parallel()
	p := pipelineOn(newFakeTopic(t, 1), keyedTxn)
	var refusals atomic.Int32
	p.fake.ControlKey(int16(kmsg.InitProducerID), func(r kmsg.Request) (kmsg.Response, error, bool) {
		p.fake.KeepControl()
		response := r.ResponseKind().(*kmsg.InitProducerIDResponse)
		response.ErrorCode = kerr.NotCoordinator.Code
		refusals.Add(1)
		return response, nil, true
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	sub, _ := newSubscriber(t, p.settings)
	failed := make(chan error, 1)
	go func() {
		_, err := sub.Subscribe(ctx, p.name)
		failed <- err
	}()

	until(t, "Subscribe has tried again", func() bool { return refusals.Load() >= 3 })
	cancel()
	require.ErrorIs(t, <-failed, context.Canceled)
}
