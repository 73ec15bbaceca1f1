package fetch

import (
	"time"

	"github.com/IBM/sarama"
)

// plan returns what to request, given a share of the response.
func (s *Stream) plan(share int32) (offset int64, size int32, leaderOnly bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.habit.teach(&s.sizer)
	share = int32(min(int64(share), s.bytes.Load()))
	s.share, s.size = share, max(s.sizer.Trim(s.sizer.Size(share)), s.least)
	if s.singly > 0 {
		s.size = max(1, s.least)
	}
	return s.offset, s.size, time.Since(s.failedAt) < shunFor
}

// narrow follows an undecodable answer for this partition alone. It has the next fetches ask for one batch each,
// so that the sound batches before the damaged one are read. It reports false if the last fetch was already so.
func (s *Stream) narrow() (offset int64, narrowed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.singly, s.least = singleFetches, 0
	return s.offset, s.size > 1
}

// receive takes the answer to a request on r, and reports whether the next request will differ.
func (s *Stream) receive(r *route, block *sarama.FetchResponseBlock, packer *Packer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.route.Load() != r:
		return true
	case block.Err == sarama.ErrOffsetOutOfRange && s.replica != noReplica: // it may only lag
		r.end(sarama.ErrReplicaNotAvailable)
		return true
	case block.Err == sarama.ErrOffsetOutOfRange:
		r.end(OutOfRange(s.offset))
		return true
	case block.Err != sarama.ErrNoError:
		r.end(block.Err)
		return true
	case s.log.Topic.Differs(r.topic):
		r.end(ErrOtherLog)
		return true
	case block.PreferredReadReplica != noReplica && block.PreferredReadReplica != r.line.broker.ID():
		s.replica, s.sentAt = block.PreferredReadReplica, time.Now()
		r.end(errRerouted)
		return true
	}

	s.failures = 0
	return s.advance(r, block, packer)
}

func (s *Stream) advance(r *route, block *sarama.FetchResponseBlock, packer *Packer) (changed bool) {
	config := s.fetcher.config.Consumer
	room := max(int(s.share), int(s.room.Load()))
	w := Walk(block, Span{Isolation: config.IsolationLevel, From: s.offset, To: s.bound, Room: room, Log: s.log}, packer.Add)
	runs, loan := packer.Take()
	behind := max(s.offset, w.Next) < VisibleEnd(block, config.IsolationLevel)
	s.behind.Store(behind)
	s.end.Store(block.HighWaterMarkOffset)

	// A small first fetch that shows no compression is made again in full, or its few records would go out by themselves.
	before := s.sizer.Size(s.share)
	s.habit.learn(w)
	if s.singly == 0 {
		s.sizer.Learn(s.size, room, w, behind)
	}
	if s.sizer.unlimited() && s.sizer.Size(s.share) > max(before, s.size) && w.Bytes < int(s.share) {
		loan.Return()
		return true
	}

	known := s.log
	s.log = w.Log.Read(r.topic, r.epoch, max(s.offset, w.Next))
	learnt := s.log.Topic != known.Topic || s.log.End() != known.End()

	largest, partial := config.Fetch.Default, w.Partial
	switch {
	case w.Next > s.offset || s.offset >= s.bound || learnt || !behind && !s.told: // that one request has shown that the offset is in the log
		s.told = true
		s.offset, s.least = max(s.offset, w.Next), min(s.least-s.least/16, largest)
		if w.Compressed && w.Bytes > room {
			s.least /= 2
		}
		s.singly = max(0, s.singly-1)
		s.finished.Store(s.offset >= s.bound)
		s.wanted.Store(false)
		s.reader.Put(Fetched{runs, s.offset, block.HighWaterMarkOffset, s.log, loan})
		if behind {
			r.noteBacklog(w.Bytes)
		}
		return true
	case partial && s.size >= sarama.MaxResponseSize:
		r.end(errCutOff)
		return true
	case partial:
		largest = sarama.MaxResponseSize
	case !behind:
		return false
	}
	// A batch that does not fit is cut off by an old broker, and left out by a newer one unless it is the response's first.
	s.least = max(s.size, int32(min(2*int64(s.size), int64(largest))))
	return s.least > s.size
}
