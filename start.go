package millrace

import (
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/source"
)

// StartPosition is where reading begins when there is no commit. See SubscriberConfig.StartAt.
type StartPosition struct {
	set bool
	at  source.Position
}

// StartOldest starts at the oldest record.
func StartOldest() StartPosition { return StartPosition{true, source.Position(sarama.OffsetOldest)} }

// StartNewest starts at the topic's end as it is when Subscribe or Snapshot is called.
func StartNewest() StartPosition { return StartPosition{true, source.Position(sarama.OffsetNewest)} }

// StartTime starts each partition at its first record whose timestamp is t or
// later, to the millisecond, or at its end if there is none. It does not filter what follows.
func StartTime(t time.Time) StartPosition {
	if t.UnixMilli() <= 0 {
		return StartOldest()
	}
	return StartPosition{true, source.Position(t.UnixMilli())}
}

func (p StartPosition) resolve(config *sarama.Config, bounded bool) source.Position {
	switch {
	case p.set:
		return p.at
	case bounded:
		return StartOldest().at
	default:
		return source.Position(config.Consumer.Offsets.Initial)
	}
}
