package check

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// checkAtomicity wants all that a delivery leads to in one transaction. For a record, that is the transaction whose commit first
// says that the record is finished. For a replay, it is the one that resolves the entry.
// A record that its log has lost may be in no commit, since its offset may by then be another's.
func (c *checker) checkAtomicity() {
	if !c.Scenario.Transactional() {
		return
	}
	transactions := c.indexTransactions()
	for _, m := range c.messages {
		finishing := func(in history.Transaction) bool {
			return transactions.same(in, m.coveredIn) || m.gone && m.covered == never && in != history.Transaction{}
		}
		for _, letter := range m.letters {
			if !finishing(letter.In) && !c.parkedFromOutside(m, letter) {
				c.violate(Atomic, "dead letter %s of %v is not in the transaction that finished the record, at %v", letter.Entry, m.Place, m.covered)
			}
			if letter.Resolution == history.Replayed && letter.ResolvedIn == (history.Transaction{}) {
				c.violate(Atomic, "dead letter %s of %v was resolved outside a transaction", letter.Entry, m.Place)
			}
		}
		for _, r := range m.results {
			fits, what := finishing, "finished the record"
			if isReplay(r.of) && len(m.letters) > 0 {
				fits = func(in history.Transaction) bool { return transactions.same(in, m.letters[0].ResolvedIn) }
				what = "resolved its entry"
			}
			if i := slices.IndexFunc(r.outputs, func(o *history.Output) bool { return !fits(o.In) }); i >= 0 {
				c.violate(Atomic, "%v, of %v, is not in the transaction that %s", r.outputs[i], m.Place, what)
			}
		}
	}
}

// transactions has, for each producer, when each of its committed transactions stored its first offsets, ascending.
// Kafka lets a producer begin a transaction only once all markers of the last one are written. So a marker, in whichever
// partition, belongs to the last transaction of its producer that had stored offsets before it.
type transactions map[int64][]history.Time

func (c *checker) indexTransactions() transactions {
	all, seen := transactions{}, map[history.Transaction]bool{{}: true}
	for _, k := range slices.SortedFunc(slices.Values(c.Commits), func(a, b history.Commit) int { return cmp.Compare(a.Stored, b.Stored) }) {
		if !seen[k.In] {
			seen[k.In], all[k.In.Producer] = true, append(all[k.In.Producer], k.Stored)
		}
	}
	return all
}

// same reports whether two markers are of one transaction.
func (t transactions) same(a, b history.Transaction) bool {
	return a.Ended != 0 && b.Ended != 0 && a.Producer == b.Producer && t.begunBy(a) == t.begunBy(b)
}

// begunBy counts the producer's transactions that had stored offsets by the time of a marker.
func (t transactions) begunBy(marker history.Transaction) int {
	n, _ := slices.BinarySearch(t[marker.Producer], marker.Ended+1)
	return n
}
