package group

import (
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

// Assignors returns sarama's balance strategies for one group member.
//
// sarama's default, range alone, becomes [cooperative-sticky, range]. That runs
// eager and mixes with members of either kind, so a group can go from
// watermill-kafka to cooperative rebalancing in two rolling deploys.
func Assignors(config *sarama.Config, cooperative bool) ([]sarama.BalanceStrategy, error) {
	rebalance := config.Consumer.Group.Rebalance
	strategies := slices.Clone(rebalance.GroupStrategies)
	if one := rebalance.Strategy; one != nil {
		strategies = []sarama.BalanceStrategy{one}
	}
	if len(strategies) == 1 && sameKind(strategies[0], sarama.NewBalanceStrategyRange()) {
		strategies = slices.Insert(strategies, 0, sarama.NewBalanceStrategyCooperativeSticky())
	}

	// The sticky assignors hold state, and one config serves many members.
	for i, strategy := range strategies {
		for _, fresh := range []sarama.BalanceStrategy{sarama.NewBalanceStrategySticky(), sarama.NewBalanceStrategyCooperativeSticky()} {
			if sameKind(strategy, fresh) {
				strategies[i] = fresh
			}
		}
	}

	if !cooperative {
		return strategies, nil
	}
	if !config.Version.IsAtLeast(sarama.V2_4_0_0) {
		return nil, errors.New("needs OverwriteSaramaConfig.Version 2.4 or later, not " + config.Version.String())
	}
	strategies = slices.DeleteFunc(strategies, isEagerOnly)
	if len(strategies) == 0 {
		return nil, errors.New("needs a cooperative strategy in OverwriteSaramaConfig.Consumer.Group.Rebalance.GroupStrategies, or that field's default")
	}
	return strategies, nil
}

func sameKind(a, b sarama.BalanceStrategy) bool {
	return reflect.TypeOf(a) == reflect.TypeOf(b) && a.Name() == b.Name()
}

func isEagerOnly(assignor sarama.BalanceStrategy) bool {
	s, ok := assignor.(sarama.RebalanceProtocolBalanceStrategy)
	return !ok || !slices.Contains(s.SupportedProtocols(), sarama.RebalanceProtocolCooperative)
}

// MaxDrain returns the longest drain that config allows. The group waits
// Rebalance.Timeout for a member, the others' joins time out after
// Net.ReadTimeout, and the member must also hear of the rebalance and commit.
func MaxDrain(config *sarama.Config) time.Duration {
	limit := min(config.Consumer.Group.Rebalance.Timeout, config.Net.ReadTimeout)
	return max(limit-limit/5-config.Consumer.Group.Heartbeat.Interval, limit/2)
}
