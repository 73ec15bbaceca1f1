package claim

import "github.com/IBM/sarama"

// Ordered is the view of a Buffer for a model that finishes records oldest first. One goroutine at a time may use it.
type Ordered struct{ b *Buffer }

// Ordered returns the view. A Buffer is read through only one of its two views.
func (b *Buffer) Ordered() Ordered { return Ordered{b} }

// At returns the i-th unfinished record, or nil if it has not arrived. The Buffer wakes its reader when it does.
func (v Ordered) At(i int) *sarama.ConsumerMessage {
	b := v.b
	b.mu.Lock()
	defer b.mu.Unlock()
	b.admit(i + 1)
	found, ok := b.window.At(i)
	b.starved = !ok
	if !ok {
		b.refill() // admit may have made room, by passing over records that an earlier owner has finished.
	}
	return found.record
}

// VersionAt returns the version of the log that the record from At(i) was read from.
func (v Ordered) VersionAt(i int) LogVersion {
	b := v.b
	if !b.history.changed.Load() {
		return 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	found, _ := b.window.At(i)
	return found.version
}

// Finish marks the n oldest unfinished records as done, so that the commit may pass them.
func (v Ordered) Finish(n int) {
	b := v.b
	b.mu.Lock()
	defer b.mu.Unlock()
	for range n {
		b.window.Finish()
	}
	b.oldestSince = b.config.Now()
	b.refill()
	b.signalIfFinished()
}

// Rewind notes that the unfinished records are no longer in flight, and will be asked for again.
func (v Ordered) Rewind() {
	b := v.b
	b.mu.Lock()
	defer b.mu.Unlock()
	b.window.TakeBack()
	b.shed()
}

// Full reports whether there are just n unfinished records, and no more can arrive: until some are finished, or at all.
func (v Ordered) Full(n int) bool {
	b := v.b
	b.mu.Lock()
	defer b.mu.Unlock()
	b.admit(n + 1)
	return b.window.Len() == n && (b.atShare() || b.window.Next() >= b.limit.bound)
}

// Expects reports whether the partition is known to hold more than its n oldest unfinished records.
func (v Ordered) Expects(n int) bool {
	b := v.b
	b.mu.Lock()
	defer b.mu.Unlock()
	// The last offset may be of an open transaction, which does not arrive yet.
	return b.window.Len() > n || b.intake.backlog.records > 0 || b.intake.next < b.intake.end-1
}
