package fetch

import (
	"math"
	"sync/atomic"
)

const (
	// firstSize is what a partition is asked for until its records have shown how well they compress.
	firstSize = 1 << 10
	// smallestSize holds the header of a batch, and a little more.
	smallestSize = 128
	// growth is how much larger than the last a fetch of compressed records may be.
	growth = 4
)

// habit is what a topic's producers do, as far as its partitions have shown. It spares the other
// partitions their small first fetches, which cost most where batches are large. It is safe for concurrent use.
type habit struct{ plain, compressed atomic.Bool }

func (h *habit) learn(w Walked) {
	const telling = 64 << 10 // some producers leave small batches uncompressed
	switch {
	case w.Compressed:
		h.compressed.Store(true)
	case w.Bytes >= telling:
		h.plain.Store(true)
	}
}

// teach lifts the limit of a partition if the topic is known not to be compressed.
func (h *habit) teach(s *Sizer) {
	if h.plain.Load() && !h.compressed.Load() {
		s.limit = math.MaxInt32
	}
}

// Sizer finds how many bytes to ask of a partition, so that the answer fits in memory.
//
// A fetch is limited in compressed bytes, and sarama decompresses all of it at once: 1 MiB of
// repetitive JSON can become 1 GiB. So a Sizer starts small, and goes by what came. The zero value is ready to use.
type Sizer struct {
	limit      int32
	compressed bool // the partition has had a compressed batch
	batch      int  // is the mean size of the last answer's batches, if they were of large records and not compressed
	even       bool // says that the answer before had about the same
}

// Size returns what to ask for, up to most.
func (s *Sizer) Size(most int32) int32 {
	if s.limit == 0 {
		s.limit = firstSize
	}
	return min(s.limit, most)
}

// Learn takes what came for a request of size bytes, where there was room for so many decompressed ones.
// behind says whether the partition went on beyond that: a shorter answer does not show what more would have weighed.
func (s *Sizer) Learn(size int32, room int, w Walked, behind bool) {
	if w.Bytes == 0 {
		return
	}
	s.learnBatch(w)
	if w.Compressed && !s.compressed && !behind {
		s.limit = firstSize
	}
	s.compressed = s.compressed || w.Compressed
	if !s.compressed {
		if behind {
			s.limit = math.MaxInt32
		}
		return
	}
	most := int64(s.limit)
	if behind {
		most = min(growth*int64(size), math.MaxInt32)
	}
	fitting := int64(float64(size) * float64(room) / float64(w.Bytes))
	s.limit = int32(max(smallestSize, min(most, fitting)))
}

// learnBatch goes only by large records, because Walked.Bytes is then within 1% of what the broker has sent.
func (s *Sizer) learnBatch(w Walked) {
	last := s.batch
	s.batch = 0
	if !w.Compressed && w.Records > 0 && w.Bytes/w.Records > 2*LargeRecord {
		s.batch = w.Bytes / w.Batches
	}
	s.even = s.batch > 0 && max(s.batch-last, last-s.batch) <= s.batch/64
}

// Trim returns the part of size that whole batches will fill, if they have been of one size, as a busy producer's are.
// The broker would fill the rest with the beginning of one more, which is of no use and can be half of the answer.
func (s *Sizer) Trim(size int32) int32 {
	if !s.even || int(size) < s.batch {
		return size
	}
	slack := s.batch / 64
	return int32(min(int(size), int(size)/(s.batch-slack)*(s.batch+slack)))
}

// unlimited reports whether the partition has shown that its records are not compressed.
func (s *Sizer) unlimited() bool { return !s.compressed && s.limit == math.MaxInt32 }
