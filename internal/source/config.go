package source

import (
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
)

// DefaultRefresh is how often new partitions are looked for. A group's leader
// notices one within two periods.
const DefaultRefresh = 10 * time.Second

// saramaRefresh is sarama's default, too slow to count as a choice.
const saramaRefresh = 10 * time.Minute

// newClient returns a client for fetches, offsets and commits. Kafka 2.8 is the first to tell topic ids.
func (c Config) newClient() (*conn.Client, error) {
	return conn.New(c.Brokers, conn.AtLeast(sarama.V2_8_0_0, c.Sarama))
}

func (c Config) partitionLogger(partition int32) watermill.LoggerAdapter {
	return c.Logger.With(watermill.LogFields{"kafka_partition": partition})
}

func refreshPeriod(config *sarama.Config) time.Duration {
	if period := config.Metadata.RefreshFrequency; period != 0 && period != saramaRefresh {
		return period
	}
	return DefaultRefresh
}

// MaxDrain returns the longest drain that config allows. The group waits
// Rebalance.Timeout for a member, the others' joins time out after
// Net.ReadTimeout, and the member must also hear of the rebalance and commit.
func MaxDrain(config *sarama.Config) time.Duration {
	limit := min(config.Consumer.Group.Rebalance.Timeout, config.Net.ReadTimeout)
	return max(limit-limit/5-config.Consumer.Group.Heartbeat.Interval, limit/2)
}

func groupConfig(user *sarama.Config, cooperative bool) (*sarama.Config, error) {
	strategies, err := Strategies(user, cooperative)
	if err != nil {
		return nil, err
	}
	config := *conn.AtLeast(sarama.V0_11_0_0, user) // Kafka 4 has dropped older requests
	config.Consumer.Group.Rebalance.Strategy = nil
	config.Consumer.Group.Rebalance.GroupStrategies = strategies
	config.Metadata.RefreshFrequency = refreshPeriod(user)
	config.Consumer.Return.Errors = true
	// The rest is for sarama's own claims, which read and commit nothing.
	config.ChannelBufferSize = 16
	config.Consumer.Offsets.AutoCommit.Enable = false
	config.Consumer.Group.ResetInvalidOffsets = true
	config.Consumer.Retry.Max = 0
	return &config, nil
}

// Strategies returns the assignors for one group member.
//
// sarama's default, range alone, becomes [cooperative-sticky, range]. That runs
// eager and mixes with members of either kind, so a group can go from
// watermill-kafka to cooperative rebalancing in two rolling deploys.
func Strategies(config *sarama.Config, cooperative bool) ([]sarama.BalanceStrategy, error) {
	rebalance := config.Consumer.Group.Rebalance
	strategies := slices.Clone(rebalance.GroupStrategies)
	if one := rebalance.Strategy; one != nil {
		strategies = []sarama.BalanceStrategy{one}
	}
	if len(strategies) == 1 && sameKind(strategies[0], sarama.NewBalanceStrategyRange()) {
		strategies = slices.Insert(strategies, 0, sarama.NewBalanceStrategyCooperativeSticky())
	}

	// The sticky ones hold state, and one config serves many members.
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
	strategies = slices.DeleteFunc(strategies, func(strategy sarama.BalanceStrategy) bool {
		s, ok := strategy.(sarama.RebalanceProtocolBalanceStrategy)
		return !ok || !slices.Contains(s.SupportedProtocols(), sarama.RebalanceProtocolCooperative)
	})
	if len(strategies) == 0 {
		return nil, errors.New("needs a cooperative strategy in OverwriteSaramaConfig.Consumer.Group.Rebalance.GroupStrategies, or that field's default")
	}
	return strategies, nil
}

func sameKind(a, b sarama.BalanceStrategy) bool {
	return reflect.TypeOf(a) == reflect.TypeOf(b) && a.Name() == b.Name()
}
