package tests

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/tests/internal/cpu"
)

// BenchmarkControlThroughput is the speed of an empty handler with Control over that without. Each
// iteration reads the backlog four times, so that neither side gains by its place in the order.
func BenchmarkControlThroughput(b *testing.B) {
	tp := keyedBacklog(b, benchRecords)
	tp.steerer().records.create(2, "cleanup.policy=compact")
	for _, s := range benchStyles {
		b.Run(s.name, func(b *testing.B) {
			speed := func(steered bool) float64 {
				config := tp.defaults(s.model)
				if steered {
					client := tp.steerer()
					defer func() { require.NoError(b, client.Close()) }()
					config.Control = client.Client
				}
				return s.speed(tp, config, 0, benchRecords, 700*time.Millisecond)
			}
			medians(b, func() map[string]float64 {
				off, on := speed(false), speed(true)+speed(true)
				off += speed(false)
				return map[string]float64{"x-off": on / off, "msg/s": on / 2}
			})
		})
	}
}

// idleVariable makes BenchmarkControlIdle the member. It has the brokers, the topic, and the control topic or "-".
const idleVariable = "MILLRACE_BENCH_IDLE"

// BenchmarkControlIdle is the share of a core that a member of 8 empty partitions takes, with Control and without.
// Each member is a process of its own, so that the broker's time is not counted.
func BenchmarkControlIdle(b *testing.B) {
	if settings := strings.Fields(os.Getenv(idleVariable)); len(settings) > 0 {
		fmt.Printf("\nidle %f\n", percentWhileIdle(b, strings.Split(settings[0], ","), settings[1], settings[2]))
		return
	}
	tp := newTopic(b, 8)
	controlTopics := map[string]string{"%-core": tp.steerer().records.name, "%-core-without": "-"}
	medians(b, func() map[string]float64 {
		members, outputs, figures := map[string]*exec.Cmd{}, map[string]*strings.Builder{}, map[string]float64{}
		for unit, controlTopic := range controlTopics {
			cmd := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkControlIdle$", "-test.benchtime=1x")
			members[unit], outputs[unit] = cmd, &strings.Builder{}
			cmd.Env, cmd.Stdout = append(os.Environ(), fmt.Sprintf("%s=%s %s %s", idleVariable, strings.Join(tp.brokers, ","), tp.name, controlTopic)), outputs[unit]
			require.NoError(b, cmd.Start())
		}
		for unit, cmd := range members {
			err := cmd.Wait()
			require.NoError(b, err, outputs[unit].String())
			_, figure, _ := strings.Cut(outputs[unit].String(), "\nidle ")
			var percent float64
			require.NoError(b, second(fmt.Sscan(figure, &percent)))
			figures[unit] = percent
		}
		return figures
	})
}

// percentWhileIdle takes the process's CPU time over five reports, once the member has settled.
func percentWhileIdle(b *testing.B, brokers []string, topic, controlTopic string) float64 {
	config := millrace.SubscriberConfig{Brokers: brokers, ConsumerGroup: uniqueName(), ConsumerModel: millrace.KeyConcurrent}
	if controlTopic != "-" {
		client, err := control.New(control.Config{Brokers: brokers, Topic: controlTopic}, nil)
		require.NoError(b, err)
		b.Cleanup(func() { require.NoError(b, client.Close()) })
		config.Control = client
	}
	sub, logs := newSubscriber(b, config)
	require.NoError(b, second(sub.Subscribe(b.Context(), topic)))
	until(b, "it has its partitions", func() bool { return len(sub.Stats()) == 8 })
	time.Sleep(4 * time.Second) // The first sweep is over by then.
	used, began := cpu.Time(), time.Now()
	time.Sleep(15 * time.Second)
	percent := 100 * float64(cpu.Time()-used) / float64(time.Since(began))
	require.Empty(b, logs.matching("ERROR"))
	return percent
}

// steeredGroup starts n members with default settings, each with a control client of its own, and returns once all report.
func steeredGroup(tp *topic, n int) (members []*member) {
	for range n {
		config := tp.defaults(millrace.KeyConcurrent)
		config.ConsumerGroup, config.Control = tp.group, tp.steerer().Client
		members = append(members, tp.subscribe(config).handle(func(msg *message.Message) { msg.Ack() }))
	}
	tp.t.Cleanup(func() { // One at a time, each would wait for the rebalance that the last has caused.
		var stopping sync.WaitGroup
		for _, m := range members {
			stopping.Go(func() { <-m.stopSoon() })
		}
		stopping.Wait()
	})
	tp.steerer().awaitReports(n)
	return members
}

// BenchmarkControlPause is the time from a new client's call of Pause until three members are paused, and until it has their receipts.
func BenchmarkControlPause(b *testing.B) {
	tp := newTopic(b, 6)
	members := steeredGroup(tp, 3)
	medians(b, func() map[string]float64 {
		operator, began, paused := tp.steerer(), time.Now(), make(chan time.Duration, 1)
		go func() {
			runs := func(m *member) bool { return slices.Contains(m.pausedBy(), millrace.Pauses{}) }
			for slices.ContainsFunc(members, runs) && b.Context().Err() == nil {
				time.Sleep(time.Millisecond)
			}
			paused <- time.Since(began)
		}()
		operator.requireApplied(3)(operator.Pause(operator.ctx(), operator.whole(), control.PauseOptions{}))
		figures := map[string]float64{"ms-to-receipts": 1000 * time.Since(began).Seconds()}
		figures["ms-to-paused"] = 1000 * await(b, "the members are paused", paused).Seconds()
		operator.requireApplied(3)(operator.Resume(operator.ctx(), operator.whole(), control.ResumeOptions{}))
		require.NoError(b, operator.Close())
		return figures
	})
}

// BenchmarkControlStatus is a new client's Status of 100 members and 1,000 partitions. The members run in this process meanwhile.
func BenchmarkControlStatus(b *testing.B) {
	tp := newTopic(b, 1000)
	tp.publish(1)
	steeredGroup(tp, 100)
	medians(b, func() map[string]float64 {
		operator, began := tp.steerer(), time.Now()
		status := operator.status()
		took := time.Since(began)
		require.NoError(b, operator.Close())
		require.Empty(b, status.Warnings)
		require.Equal(b, []int{100, 1000}, []int{len(status.Members), len(status.Partitions)})
		require.False(b, slices.ContainsFunc(status.Partitions, func(p control.Partition) bool { return p.ReportedAt.IsZero() }))
		return map[string]float64{"ms": 1000 * took.Seconds()}
	})
}
