package workload

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Reading is how the one Subscriber of a member subscribes to the scenario's topics.
type Reading string

// All readings but OneTopic are of two topics.
const (
	OneTopic Reading = ""
	PerTopic Reading = "per-topic" // a handler for each topic
	List     Reading = "list"      // one handler, for a list of the topics
	Pattern  Reading = "pattern"   // one handler, for a regular expression
)

// FirstPartitions returns how many partitions each topic is created with.
// The counts differ, so that a member cannot take one topic's for the other's unnoticed.
func (s Scenario) FirstPartitions() []int32 {
	if s.Reading == OneTopic {
		return []int32{4}
	}
	return []int32{3, 2}
}

// numbersPerTopic is more than the partitions that a topic can grow to in a run.
const numbersPerTopic = 100

// Number gives a partition the one number by which a history knows it. Partition 2 of topic 1 is 102.
func Number(topic int, partition int32) int32 { return int32(topic)*numbersPerTopic + partition }

// TopicOf returns the index of the topic that a partition's Number is of.
func TopicOf(number int32) int { return int(number / numbersPerTopic) }

// PartitionOf returns the partition that a Number stands for, as Kafka knows it within its topic.
func PartitionOf(number int32) int32 { return number % numbersPerTopic }

// HandlerOf returns the index of the handler that reads a topic.
func (s Scenario) HandlerOf(topic int) int {
	if s.Reading == PerTopic {
		return topic
	}
	return 0
}

// Group has the names that a scenario uses in Kafka.
type Group struct {
	Name   string
	Topics []string
}

// NewGroup names the topics after the group: name.0, name.1.
func (s Scenario) NewGroup(name string) Group {
	g := Group{Name: name}
	for topic := range s.FirstPartitions() {
		g.Topics = append(g.Topics, fmt.Sprintf("%s.%d", name, topic))
	}
	return g
}

// Queue names the dead-letter topic, which the group's topics share.
func (g Group) Queue() string { return g.Name + ".dlq" }

// Index returns a topic's position in Topics, or an error for a topic that the group must not read.
func (g Group) Index(topic string) (int, error) {
	if i := slices.Index(g.Topics, topic); i >= 0 {
		return i, nil
	}
	return 0, fmt.Errorf("%q is not a topic of the group %s", topic, g.Name)
}

// Subscriptions returns what each handler passes to Subscribe.
func (s Scenario) Subscriptions(g Group) []string {
	switch s.Reading {
	case List:
		return []string{strings.Join(g.Topics, ",")}
	case Pattern: // the queue's topics fit it too, and the Subscriber must leave them out
		return []string{"^" + regexp.QuoteMeta(g.Name+".")}
	default:
		return g.Topics
	}
}
