package source

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
)

// fault is one of finding a claim's start, or of fetching its records.
type fault struct {
	err   error
	until time.Time
}

// fail notes a fault. It counts until the claim next gets a record, or the fault has not recurred after a retry.
func (c *Claim) fail(err error, retryAfter time.Duration) {
	s := c.topic.source
	if errors.Is(err, os.ErrDeadlineExceeded) {
		retryAfter += s.config.Sarama.Net.ReadTimeout // The next try takes as long to fail.
	}
	if errors.Is(err, sarama.ErrUnknownTopicOrPartition) || errors.Is(err, sarama.ErrTopicAuthorizationFailed) {
		s.hub.roster.LookUpSoon()
	}
	c.fault.Store(&fault{err, time.Now().Add(retryAfter + 2*time.Second)})
}

func (c *Claim) recovered() {
	if c.fault.Load() != nil {
		c.fault.Store(nil)
	}
}

// Err returns what keeps the claim from fetching or committing, or nil.
func (c *Claim) Err() error {
	if entry := c.entry.Load(); entry != nil {
		if err := entry.Err(); err != nil {
			return fmt.Errorf("cannot commit: %w", err)
		}
	}
	if f := c.fault.Load(); f != nil && time.Now().Before(f.until) && !retry.Stopped(c.Draining()) {
		return fmt.Errorf("topic %s, partition %d: %w", c.Topic(), c.Partition(), f.err)
	}
	return nil
}

// Ready returns nil if the Source is consuming, and otherwise why not. It asks no broker.
func (s *Source) Ready() error {
	s.hub.watcher.look()
	if s.config.Steering != nil {
		if err := s.config.Steering.Err(); err != nil {
			return err
		}
	}
	if err := s.place.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	claims := slices.Collect(maps.Keys(s.claims))
	s.mu.Unlock()
	if err := s.hub.watcher.err(claims); err != nil {
		return conn.NameBrokers(s.config.Brokers, err)
	}
	for _, c := range claims {
		if err := c.Err(); err != nil {
			return err
		}
	}
	return s.place.Started()
}
