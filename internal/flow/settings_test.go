package flow_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/flow"
)

func topics(list string) flow.Topics {
	return flow.Topics{Name: list, Selects: func(topic string) bool { return slices.Contains(strings.Split(list, ","), topic) }}
}

func TestLastPauseOrResumeThatCoversAPartitionHolds(t *testing.T) {
	type place struct {
		topic     string
		partition int32
	}
	rapid.Check(t, func(t *rapid.T) {
		var settings flow.Settings
		naive := map[place]bool{}
		for range 30 {
			list := rapid.SampledFrom([]string{"", "a", "b", "a,b"}).Draw(t, "topics")
			partition, paused := rapid.Int32Range(flow.EveryPartition, 1).Draw(t, "partition"), rapid.Bool().Draw(t, "paused")
			before := settings
			settings.SetPaused(topics(list), partition, paused)

			for _, topic := range []string{"a", "b", "c"} {
				for p := range int32(3) {
					was := naive[place{topic, p}]
					if (list == "" || strings.Contains(list, topic)) && (partition == flow.EveryPartition || partition == p) {
						naive[place{topic, p}] = paused
					}
					require.Equal(t, naive[place{topic, p}], settings.Paused(topic, p))
					require.Equal(t, was, before.Paused(topic, p), "a copy stays as it was")
					require.False(t, was != settings.Paused(topic, p) && settings.Equal(before), "Equal must see every change")
				}
			}
			again := settings
			again.SetPaused(topics(list), partition, paused)
			require.True(t, again.Equal(settings), "a repeated call is no change")
		}
	})
}

func TestLimitIsOfTheWholeSubscriptionOnlyIfItNamesAllOfIt(t *testing.T) {
	var settings flow.Settings
	settings.SetRate(topics("a"), 5)
	require.Equal(t, flow.Limits{Rate: 5}, settings.Limits("a", 100))
	require.Zero(t, settings.TopicLimits("a", "a"))
	require.Equal(t, flow.Limits{Rate: 100}, settings.Limits("a,b", 100))
	require.Equal(t, flow.Limits{Rate: 5}, settings.TopicLimits("a,b", "a"))
	require.Zero(t, settings.TopicLimits("a,b", "b"))

	settings.SetInFlight(flow.Topics{Name: "^.", Selects: func(string) bool { return true }}, 3)
	require.Equal(t, flow.Limits{Rate: 100}, settings.Limits("a,b", 100))
	require.Equal(t, flow.Limits{Rate: 100, InFlight: 3}, settings.Limits("^.", 100))

	settings.SetRate(flow.Topics{}, 0)
	require.Equal(t, flow.Limits{InFlight: 3}, settings.TopicLimits("a,b", "a"))
	require.Zero(t, settings.Limits("a,b", 100))
}
