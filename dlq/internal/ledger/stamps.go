package ledger

import "github.com/millrace/millrace/dlq/internal/format"

// After a truncation a new letter gets the ID of a lost one, whose facts remain. Facts are
// read before letters, so the ledger assumes that an ID's first stamped fact is about the
// letter that is there. It sets the facts with other stamps aside until Meet settles that.

// concerns reports whether a fact is about the letter that has its ID, as far as is known.
func (l *Ledger) concerns(f format.Fact) bool {
	_, met := l.letters[f.ID]
	differs := f.Letter.Differs(l.stamps[f.ID])
	if !met && (differs || f.Letter == 0 && len(l.rivals[f.ID]) > 0) {
		l.rivals[f.ID] = append(l.rivals[f.ID], f)
	}
	if !differs && f.Letter != 0 {
		l.stamps[f.ID] = f.Letter
	}
	return !differs
}

// Meet tells which letter has an ID. It comes before Add, also for a letter that seems
// resolved.
func (l *Ledger) Meet(id format.ID, stamp format.Stamp) {
	if l.Pruned(id) {
		return
	}
	rivals, successor := l.rivals[id], stamp.Differs(l.stamps[id])
	l.stamps[id] = stamp
	if successor {
		delete(l.resolved, id)
		l.forget(id)
		for _, f := range rivals {
			l.Apply(f)
		}
	}
	delete(l.rivals, id)
}

// Stamp returns the stamp of the letter with an ID, or zero if nothing has told of it.
func (l *Ledger) Stamp(id format.ID) format.Stamp { return l.stamps[id] }

// Resolutions returns the facts that would resolve, in another ledger, what only this one knows to be resolved.
func (l *Ledger) Resolutions(other *Ledger) (facts []format.Fact) {
	for id := range l.resolved {
		if _, pending := other.letters[id]; pending && l.topic == other.topic && l.stamps[id] == other.stamps[id] {
			facts = append(facts, format.Fact{Key: l.key(id, format.Resolved), Letter: l.stamps[id], How: "restored"})
		}
	}
	return facts
}
