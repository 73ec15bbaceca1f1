package fetch

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"
)

// sarama holds a connection from a request until its answer is decoded, so the broker, the link and the client take turns.
// To overlap them, every second stream that has a backlog moves to a spare line to the same broker. It comes back when the
// backlog is over, or at any fault, which the first line then meets and reports. A line with no streams has no connection.

// An answer shows a backlog if it has heavyBytes, the partition goes on beyond it, and the reader is fast enough to want hungryBytes.
const heavyBytes, hungryBytes = 48 << 10, 1 << 20

// spareTrial is how long a stream waits for the spare line to connect. A broker at its max.connections neither answers nor refuses.
const spareTrial = time.Second

var (
	// errToSpare ends a route whose stream is to go on by the spare line.
	errToSpare     = errors.New("the partition is to be read by the spare line")
	errSpareSilent = errors.New("the spare line has had no answer")
)

// noteBacklog follows an answer of so many bytes, beyond which the partition goes on. The caller holds the stream's mutex.
func (r *route) noteBacklog(bytes int) {
	if bytes < heavyBytes || r.stream.bytes.Load() < hungryBytes {
		return
	}
	first := time.Since(r.heavyAt) > recheck/2
	r.heavyAt = time.Now()
	if !first || r.line.spare || time.Since(r.stream.spareFailedAt) < shunFor {
		return
	}
	r.line.backlogs++
	if r.line.backlogs%2 == 0 {
		r.end(errToSpare)
	}
}

// backlogIsOver reports whether the route has lately had no answer that shows one.
func (r *route) backlogIsOver() bool {
	r.stream.mu.Lock()
	defer r.stream.mu.Unlock()
	return time.Since(r.heavyAt) > recheck/2
}

// followSpare is follow by the spare line. It returns errRerouted, unless the log is in doubt: by the next fetch, a new log could have the offset too.
func (s *Stream) followSpare(ctx context.Context) error {
	err := s.follow(ctx, true)
	if errors.Is(err, sarama.ErrOffsetOutOfRange) || errors.Is(err, ErrOtherLog) {
		return err
	}
	if !errors.Is(err, errRerouted) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.spareFailedAt = time.Now()
	}
	return errRerouted
}
