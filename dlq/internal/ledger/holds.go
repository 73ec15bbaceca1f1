package ledger

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/dlq/internal/format"
)

// A chain is the unresolved letters that hold one key, in the order of their eras
// and source offsets. All but the first are held. If the first has never run, it is
// being released; otherwise it is the head, and waits for an operator or its schedule.

func (l *Ledger) chainOf(known letter) []format.ID {
	if known.key == "" {
		return nil
	}
	return l.chains[known.source()][known.key]
}

func (l *Ledger) placeIn(chain []format.ID, era int, offset int64, id format.ID) (int, bool) {
	return slices.BinarySearchFunc(chain, id, func(other, id format.ID) int {
		return cmp.Or(cmp.Compare(l.letters[other].era, era), cmp.Compare(l.letters[other].offset, offset), other.Compare(id))
	})
}

func (l *Ledger) link(id format.ID, known letter) {
	if known.key == "" {
		return
	}
	if l.chains[known.source()] == nil {
		l.chains[known.source()] = map[string][]format.ID{}
	}
	chain := l.chainOf(known)
	at, _ := l.placeIn(chain, known.era, known.offset, id)
	chain = slices.Insert(chain, at, id)
	if l.chains[known.source()][known.key] = chain; at == 0 && len(chain) > 1 {
		l.index(chain[1])
	}
}

// unlink must come before the letter is forgotten.
func (l *Ledger) unlink(id format.ID, known letter) {
	chain, keys := l.chainOf(known), l.chains[known.source()]
	switch at, found := l.placeIn(chain, known.era, known.offset, id); {
	case !found:
	case len(chain) == 1:
		delete(keys, known.key)
	case at == 0:
		keys[known.key] = chain[1:]
		l.index(chain[1])
	default:
		keys[known.key] = slices.Delete(chain, at, at+1)
	}
}

func (l *Ledger) released(id format.ID) bool {
	return l.letters[id].held && l.replays(id) == 0 && !l.inDoubt(id)
}
