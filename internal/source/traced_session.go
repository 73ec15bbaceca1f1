package source

import (
	"context"
	"maps"
	"slices"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/offsets"
)

// tracedSession is the sarama.ConsumerGroupSession that a tracer is shown. It lasts while the subscription has claims.
type tracedSession struct {
	tracing *tracing
	ctx     context.Context
	end     context.CancelFunc
}

func (s *tracedSession) Claims() map[string][]int32 {
	s.tracing.mu.Lock()
	defer s.tracing.mu.Unlock()
	claims := map[string][]int32{}
	for _, p := range slices.SortedFunc(maps.Keys(s.tracing.readers), offsets.TopicPartition.Compare) {
		claims[p.Topic] = append(claims[p.Topic], p.Partition)
	}
	return claims
}

func (s *tracedSession) MemberID() string { return s.tracing.source.hub.roster.Identity().MemberID }
func (s *tracedSession) GenerationID() int32 {
	return s.tracing.source.hub.roster.Identity().Generation
}
func (s *tracedSession) Context() context.Context { return s.ctx }

// Only acks decide what is committed, so a tracer's marks change nothing.

func (*tracedSession) MarkOffset(string, int32, int64, string)     {}
func (*tracedSession) ResetOffset(string, int32, int64, string)    {}
func (*tracedSession) MarkMessage(*sarama.ConsumerMessage, string) {}
func (*tracedSession) Commit()                                     {}
