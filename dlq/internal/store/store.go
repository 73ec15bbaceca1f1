// Package store reads and writes a queue's two topics.
package store

import "github.com/millrace/millrace/internal/statelog"

// StateSuffix makes the state topic's name of the queue's.
const StateSuffix = ".state"

// Config describes a queue.
type Config struct {
	statelog.Config
	Topic        string
	CreateTopics bool
}

func (c Config) stateTopic() string { return c.Topic + StateSuffix }

// IsOwn reports whether topic is the queue's topic or its state topic.
func (c Config) IsOwn(topic string) bool { return topic == c.Topic || topic == c.stateTopic() }
