package offsets

import (
	"math"
	"math/bits"
)

// Acks are stored as the lengths of runs from a base offset: unfinished, finished,
// unfinished and so on. The first may be empty, so it is stored plus one. Each length
// is an Elias gamma code: a zero for each of its bits but one, and then the bits,
// the highest first. Zeros fill the last byte.

// Pack encodes as many of the lowest acks as fit in limit bytes. They must not begin below base.
func Pack(base int64, acks []Range, limit int) []byte {
	var w bitWriter
	at := base - 1
	for _, r := range acks {
		unfinished, finished := uint64(r.From-at), uint64(r.To-r.From)
		if w.n+gammaBits(unfinished)+gammaBits(finished) > 8*limit {
			break
		}
		w.gamma(unfinished)
		w.gamma(finished)
		at = r.To
	}
	return w.bytes
}

// Unpack reads what Pack wrote, in time and memory that depend only on its length.
func Unpack(base int64, packed []byte) (acks []Range, ok bool) {
	r := bitReader{bytes: packed}
	for at := base - 1; !r.atPadding(); at = acks[len(acks)-1].To {
		unfinished, finished := r.gamma(), r.gamma()
		if room := math.MaxInt64 - max(at, 0); unfinished == 0 || finished == 0 || unfinished > room || finished > room-unfinished {
			return nil, false
		}
		acks = append(acks, Range{at + unfinished, at + unfinished + finished})
	}
	return acks, true
}

func gammaBits(n uint64) int { return 2*bits.Len64(n) - 1 }

type bitWriter struct {
	bytes []byte
	n     int
}

func (w *bitWriter) gamma(value uint64) {
	for i := gammaBits(value) - 1; i >= 0; i-- {
		if w.n%8 == 0 {
			w.bytes = append(w.bytes, 0)
		}
		w.bytes[w.n/8] |= byte(value>>i&1) << (7 - w.n%8)
		w.n++
	}
}

type bitReader struct {
	bytes []byte
	n     int
}

func (r *bitReader) left() int { return 8*len(r.bytes) - r.n }

func (r *bitReader) atPadding() bool {
	return r.left() == 0 || r.left() < 8 && r.bytes[r.n/8]<<(r.n%8) == 0
}

func (r *bitReader) bit() int64 {
	r.n++
	return int64(r.bytes[(r.n-1)/8] >> (7 - (r.n-1)%8) & 1)
}

// gamma returns 0 for a code that is cut short or too large.
func (r *bitReader) gamma() int64 {
	for zeros := 0; zeros < 63 && r.left() > zeros; zeros++ {
		if r.bit() == 1 {
			value := int64(1)
			for range zeros {
				value = value<<1 | r.bit()
			}
			return value
		}
	}
	return 0
}
