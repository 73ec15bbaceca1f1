package flow

import (
	"hash/fnv"
	"strings"
)

// This file has what the breaker learns from the text of errors, where the dead-letter middleware tells it. The text never
// keeps a failure from counting. It only settles what the order of runs cannot: whether the messages that block every partition are bad.

const (
	// A cause is familiar if some of the last few messages that were proven bad had it, and enough of those were parked lately.
	rememberedBad, enoughBad, lately = 8, 3, 10_000 // the last is in runs
	// mostFamiliarProbes is how many probes with a familiar cause may be parked in one outage, which may have the same error.
	mostFamiliarProbes = 2
	// mostQuickProbes is how many probes in a row may follow after only MinWait, since the last failed with another error than the outage's.
	mostQuickProbes = 3
)

// Cause stands for a kind of error. Zero means that the error is not known.
type Cause uint64

// CauseOf returns the same Cause for errors whose first lines differ only in words that have digits, as ids and addresses do.
func CauseOf(err error) Cause {
	line, _, _ := strings.Cut(err.Error(), "\n")
	hash := fnv.New64a()
	for word := range strings.FieldsSeq(line) {
		if !strings.ContainsAny(word, "0123456789") {
			_, _ = hash.Write([]byte(word)) // A hash never fails.
		}
	}
	return Cause(hash.Sum64() | 1)
}

// parkedBad is a message that was proven bad, and parked.
type parkedBad struct {
	cause Cause
	run   uint64 // the latest that had succeeded by then
}

// Parked notes that a message has been parked. Forget must still follow.
func (g *Gate) Parked(h *History) {
	b := g.breaker
	if b == nil || h.partition == nil {
		return
	}
	h.partition.probesNext = b.open // Its next record is the likeliest to succeed.
	if b.proven(h) && h.Cause != 0 {
		b.parked = append(b.parked[max(0, len(b.parked)-rememberedBad+1):], parkedBad{h.Cause, b.lastGood.Load()})
	}
}

// familiar reports whether a message fails as bad ones commonly do. Where those are common, every partition
// will at some time have one first. Taking that for an outage would stall them all for ParkAfter.
func (b *breaker) familiar(h *History) bool {
	recent, same := 0, false
	for _, bad := range b.parked {
		if b.lastGood.Load()-bad.run < lately {
			recent, same = recent+1, same || bad.cause == h.Cause
		}
	}
	return recent >= enoughBad && same
}

// noteCause keeps a message's proof to the cause that it first failed with. A bad message that
// meets an outage fails anew, and noteCause then returns true. Its proof is back with its first cause.
func (b *breaker) noteCause(h *History, runs uint64) (anew bool) {
	switch {
	case h.Cause == 0 || h.firstCause == 0:
	case h.Cause != h.firstCause && !h.otherCause:
		h.otherCause, h.causeIsBack, h.firstOnset, h.onset = true, false, h.onset, onset{runs, runs}
		return true
	case h.Cause == h.firstCause && h.otherCause:
		h.otherCause, h.causeIsBack, h.onset = false, true, h.firstOnset
	}
	return false
}

// judgeProbe decides whether a probe's failure is the message's own, and so like any other.
// blocks says that the model runs nothing past a failing message. try says that the failure can park it.
func (b *breaker) judgeProbe(h *History, blocks, try bool) {
	b.probeFailed = true
	b.probeDiffered = h.Cause != 0 && b.cause != 0 && h.Cause != b.cause
	switch {
	case !try:
		h.ownFault = false
	case h.causeIsBack && b.proven(h) && b.probeDiffered:
		h.ownFault = true
	case h.ownFault:
		h.ownFault = b.familiar(h)
	case blocks && b.familiarProbes < mostFamiliarProbes && b.familiar(h):
		h.ownFault = true
		b.familiarProbes++
	}
}
