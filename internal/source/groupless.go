package source

import (
	"slices"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
)

// claimEveryPartition claims each partition of the topic as it appears, until the stop.
func (s *Source) claimEveryPartition() {
	claimed := map[int32]bool{}
	backoff := s.backoff()
	for {
		partitions, err := s.control.Partitions(s.config.Topic)
		if err != nil {
			s.health.unassigned(conn.NameBrokers(s.config.Brokers, err))
		} else {
			s.health.assigned(slices.DeleteFunc(slices.Clone(partitions), func(partition int32) bool { return claimed[partition] }))
		}
		for _, partition := range partitions {
			if !claimed[partition] && s.admit() {
				claimed[partition] = true
				s.workers.Go(func() { s.serve(s.newClaim(partition), nil) })
			}
		}

		pause := refreshPeriod(s.config.Sarama)
		if err == nil {
			backoff.Reset()
		} else if s.stop.Err() == nil {
			s.config.Logger.Error("Cannot list the topic's partitions; will try again", err, nil)
			pause = backoff.Next()
		}
		if !retry.Sleep(pause, s.stop.Done()) {
			return
		}
		if err == nil {
			// A failure shows in Partitions, or in the fetches.
			_ = s.control.RefreshMetadata(s.config.Topic)
		}
	}
}
