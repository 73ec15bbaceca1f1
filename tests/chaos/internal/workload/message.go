package workload

import (
	"fmt"
	"strconv"
	"time"
)

// ID numbers a scenario's messages in the order of publishing. It is their payload, in decimal.
type ID int64

// Payload returns the value of the message's record.
func (id ID) Payload() []byte { return strconv.AppendInt(nil, int64(id), 10) }

// ParseID reads a payload.
func ParseID(payload []byte) (ID, error) {
	n, err := strconv.ParseInt(string(payload), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("not a payload of this test: %w", err)
	}
	return ID(n), nil
}

// Fate is how a handler answers a message.
type Fate int

const (
	// Fine succeeds.
	Fine Fate = iota
	// Nacks returns a transient error the first two times that a process sees it.
	Nacks
	// Flaky fails the first time that a process sees it, so the middleware's retry or the redelivery succeeds.
	Flaky
	// Curable fails until it is replayed.
	Curable
	// Poison always fails.
	Poison
)

// Fate is the same in every process. Nothing fails for good in a bare scenario, which could not park it.
func (s Scenario) Fate(id ID) Fate {
	switch n := mix(s.Seed, uint64(id)) % 2000; {
	case s.Steered && !s.Bare && id == 0: // The warm-up waits for a dead letter, and these scenarios have little traffic.
		return Curable
	case n < 10:
		return Nacks
	case n < 20:
		return Flaky
	case s.Bare:
	case n < 23:
		return Curable
	case n < 24:
		return Poison
	}
	return Fine
}

// Spoils reports whether a failure of the message fails its whole call, in a batch by key. Otherwise a BatchError names it.
func (s Scenario) Spoils(id ID) bool { return mix(s.Seed+4, uint64(id))%3 == 0 }

// Work is how long the handler takes. The slow ones give drains something to wait for.
func (s Scenario) Work(id ID) time.Duration {
	switch n := mix(s.Seed+1, uint64(id)) % 1000; {
	case n < 2:
		return 150 * time.Millisecond
	case n < 100:
		return time.Millisecond
	}
	return 0
}

// Key is one of a few, so that each has messages waiting behind a failure. Some messages have none.
func (s Scenario) Key(id ID) []byte {
	keys := uint64(50)
	if s.HoldKeys {
		keys = 400 // a release takes several round trips for each held message, and must keep up
	}
	n := mix(s.Seed+2, uint64(id)) % keys
	if n == 0 {
		return nil
	}
	return fmt.Appendf(nil, "k%d", n)
}

// Topic returns the index of the topic that the message goes to. Each key is used in every topic.
func (s Scenario) Topic(id ID) int {
	return int(mix(s.Seed+3, uint64(id)) % uint64(len(s.FirstPartitions())))
}

// mix returns the nth number of SplitMix64.
func mix(seed, n uint64) uint64 {
	z := seed + (n+1)*0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}
