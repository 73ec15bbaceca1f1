package flow

import (
	"slices"
	"strings"
)

// EveryPartition stands for all the partitions of a topic.
const EveryPartition = -1

// Topics are those that a setting is for. The zero value is all topics.
type Topics struct {
	// Name is the same for equal Topics: a topic, a sorted list or a pattern.
	Name    string
	Selects func(topic string) bool
}

func (t Topics) has(topic string) bool { return t.Name == "" || t.Selects(topic) }

// Settings are the pauses and limits that a program has set, for present and later subscriptions. Of the settings
// that cover a partition, the last holds. The zero value has none. A copy is not affected by later changes.
type Settings struct {
	pauses   rules[bool]
	rates    rules[float64]
	inFlight rules[int]
}

type rule[T comparable] struct {
	topics    Topics
	partition int32
	value     T
}

// rules are in the order of their setting.
type rules[T comparable] []rule[T]

// with returns the rules with one more, and without those that the new one replaces. So repeated calls use no more memory.
func (rs rules[T]) with(r rule[T]) rules[T] {
	replaced := func(old rule[T]) bool {
		return (r.topics.Name == "" || r.topics.Name == old.topics.Name) && (r.partition == EveryPartition || r.partition == old.partition)
	}
	return append(slices.DeleteFunc(slices.Clone(rs), replaced), r)
}

// last returns the value of the last rule that matches, or else otherwise.
func (rs rules[T]) last(otherwise T, matches func(rule[T]) bool) T {
	for _, r := range slices.Backward(rs) {
		if matches(r) {
			return r.value
		}
	}
	return otherwise
}

// SetPaused pauses or resumes one partition of the topics, or EveryPartition.
func (s *Settings) SetPaused(topics Topics, partition int32, paused bool) {
	s.pauses = s.pauses.with(rule[bool]{topics, partition, paused})
	for len(s.pauses) > 0 && !s.pauses[0].value { // With no pause before it, a resume says nothing.
		s.pauses = s.pauses[1:]
	}
}

// SetRate sets Limits.Rate for the topics.
func (s *Settings) SetRate(topics Topics, rate float64) {
	s.rates = s.rates.with(rule[float64]{topics, EveryPartition, rate})
}

// SetInFlight sets Limits.InFlight for the topics.
func (s *Settings) SetInFlight(topics Topics, n int) {
	s.inFlight = s.inFlight.with(rule[int]{topics, EveryPartition, n})
}

// Equal reports whether two Settings have the same rules.
func (s Settings) Equal(other Settings) bool {
	return s.pauses.equal(other.pauses) && s.rates.equal(other.rates) && s.inFlight.equal(other.inFlight)
}

// equal ignores the order of neighbouring rules with the same value, which makes no difference.
func (rs rules[T]) equal(other rules[T]) bool {
	if len(rs) != len(other) {
		return false
	}
	for from, to := 0, 0; from < len(rs); from = to {
		for to < len(rs) && rs[to].value == rs[from].value {
			to++
		}
		for _, r := range other[from:to] {
			if !slices.ContainsFunc(rs[from:to], r.equal) {
				return false
			}
		}
	}
	return true
}

func (r rule[T]) equal(other rule[T]) bool {
	return r.topics.Name == other.topics.Name && r.partition == other.partition && r.value == other.value
}

// Paused reports whether a partition is paused.
func (s Settings) Paused(topic string, partition int32) bool {
	return s.pauses.last(false, func(r rule[bool]) bool {
		return (r.partition == EveryPartition || r.partition == partition) && r.topics.has(topic)
	})
}

// Limits returns those of a whole subscription. name is its Topics.Name, and rate is what it was configured with.
func (s Settings) Limits(name string, rate float64) Limits {
	return Limits{Rate: ofWhole(s.rates, name, rate), InFlight: ofWhole(s.inFlight, name, 0)}
}

// TopicLimits returns those of one topic within a subscription to several.
func (s Settings) TopicLimits(name, topic string) Limits {
	return Limits{Rate: ofTopic(s.rates, name, topic), InFlight: ofTopic(s.inFlight, name, topic)}
}

// coversWhole reports whether a setting is for all of the subscription of that name.
func (t Topics) coversWhole(name string) bool {
	oneTopic := !strings.ContainsAny(name, ",^")
	return t.Name == "" || t.Name == name || oneTopic && t.Selects(name)
}

func ofWhole[T comparable](rs rules[T], name string, otherwise T) T {
	return rs.last(otherwise, func(r rule[T]) bool { return r.topics.coversWhole(name) })
}

func ofTopic[T comparable](rs rules[T], name, topic string) (none T) {
	return rs.last(none, func(r rule[T]) bool { return !r.topics.coversWhole(name) && r.topics.has(topic) })
}
