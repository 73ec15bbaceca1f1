package dlq

import (
	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/deliver"
)

// This file keeps each key's order through the bisection of a batch by key.

// passOver leaves a member to its subscriber, which delivers it again behind the earlier ones of its key.
func (b *bisection) passOver(m *member) {
	m.settled, m.cause, b.nacked[m.index] = true, batch.ErrBehind, batch.ErrBehind
	m.setAside(true)
	b.cutBehind(m)
}

// cutBehind keeps the later members of m's key from running in this batch.
func (b *bisection) cutBehind(m *member) {
	if !m.own.InKeyOrder() || b.isBehindCut(m) {
		return
	}
	if b.cut == nil {
		b.cut = map[deliver.Line]int{}
	}
	b.cut[m.own.Line()] = m.index
}

func (b *bisection) isBehindCut(m *member) bool {
	if len(b.cut) == 0 || !m.own.InKeyOrder() {
		return false
	}
	at, isCut := b.cut[m.own.Line()]
	return isCut && m.index > at
}
