package drive

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/proxy"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// killCoordinator kills a node while it coordinates open transactions. One member of each scenario is stopped just before its
// EndTxn, and the node that most of those requests are for is killed. The other members are wherever their commits have got to.
func (w Wave) killCoordinator(ctx context.Context, stages []*stage, suffer func(*stage) error) error {
	ends := catchEnds(ctx, stages)
	counts := make([]int, len(w.Cluster.Brokers))
	for _, end := range ends {
		counts[slices.Index(w.Cluster.Brokers, end.Broker)]++
	}
	busiest := slices.Index(counts, slices.Max(counts))
	for s, end := range ends {
		if end.Broker != w.Cluster.Brokers[busiest] {
			end.Forward()
			delete(ends, s)
		}
	}
	faultOf := func(s *stage) history.Fault {
		return history.Fault{Kind: history.TxnCoordinator, Missed: ends[s] == nil}
	}
	return w.crash(ctx, stages, faultOf, suffer, func() error {
		return w.killNode(ctx, busiest+1, func() error {
			for _, end := range ends {
				end.HangUp()
			}
			return nil
		})
	})
}

// killNode kills a node and starts it again. whileDown may be nil.
//
// Beside transactions, the node stays down until the cluster has dropped it. Kafka itself can tear a
// transaction otherwise, and the timeout here is too short for a member to prevent that; see docs/transactions.md.
func (w Wave) killNode(ctx context.Context, node int, whileDown func() error) error {
	if !slices.ContainsFunc(w.Scenarios, workload.Scenario.Transactional) {
		return w.Cluster.Crash(ctx, node, nodeDown, whileDown)
	}
	return w.Cluster.Crash(ctx, node, 0, func() (err error) {
		if whileDown != nil {
			err = whileDown()
		}
		return errors.Join(err, w.Cluster.AwaitDropped(ctx, node))
	})
}

// catchEnds returns an EndTxn of each stage whose oldest member commits within a second.
func catchEnds(ctx context.Context, stages []*stage) map[*stage]*proxy.Caught {
	caught := make([]*proxy.Caught, len(stages))
	var catching sync.WaitGroup
	for i, s := range stages {
		catching.Go(func() { caught[i] = s.fleet.members[0].proxy.Trap(kmsg.EndTxn).Await(ctx, time.Second) })
	}
	catching.Wait()
	ends := map[*stage]*proxy.Caught{}
	for i, end := range caught {
		if end != nil {
			ends[stages[i]] = end
		}
	}
	return ends
}
