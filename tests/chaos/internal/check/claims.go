package check

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// claim is one member's ownership of one partition, from its "Claimed" line on.
type claim struct {
	ownedPartition
	began, released history.Time // released is never if the member was killed first

	// generation is the last that gave the member the partition before it began, as an index; or unassigned.
	// It orders the owners. Time alone would not, since a member may learn of its claim after it has lost it.
	generation int

	successor *claim       // the first that another member began in a later generation, if any
	followed  history.Time // when the successor or the member's own next claim began, or never

	// struck says that a hard fault hit the claim, and that it had not recovered when it ended.
	struck bool
}

const unassigned = -1

// superseded is when the partition's next owner began, or never.
func (cl *claim) superseded() history.Time {
	if cl.successor == nil {
		return never
	}
	return cl.successor.began
}

func (c *checker) indexClaims() {
	c.claims = map[ownedPartition][]*claim{}
	byPartition := map[int32][]*claim{}
	for _, turn := range slices.SortedFunc(slices.Values(c.Claims), func(a, b history.Turn) int { return cmp.Compare(a.At, b.At) }) {
		owned := ownedPartition{turn.Process, turn.Partition}
		cl := &claim{ownedPartition: owned, began: turn.At, released: never, generation: c.generationOf(turn), followed: never}
		if cl.generation == unassigned {
			c.violate(Owner, "%v claimed partition %d at %v, which the group had never given it", turn.Process, turn.Partition, turn.At)
		}
		if previous := c.claimAt(owned, turn.At); previous != nil {
			previous.followed = turn.At
		}
		c.claims[owned], byPartition[turn.Partition] = append(c.claims[owned], cl), append(byPartition[turn.Partition], cl)
	}
	for _, turn := range c.Releases {
		if cl := c.claimAt(ownedPartition{turn.Process, turn.Partition}, turn.At); cl != nil {
			cl.released = turn.At
		}
	}
	for _, claims := range byPartition {
		for _, cl := range claims {
			i := slices.IndexFunc(claims, func(other *claim) bool { return other.process != cl.process && other.generation > cl.generation })
			if i >= 0 {
				cl.successor, cl.followed = claims[i], min(cl.followed, claims[i].began)
			}
		}
	}
}

func (c *checker) generationOf(turn history.Turn) int {
	for i, g := range slices.Backward(c.Generations) {
		if g.Stored <= turn.At && slices.Contains(g.Members[turn.Process], turn.Partition) {
			return i
		}
	}
	return unassigned
}

// claimAt returns the last claim that had begun by then, or nil.
func (c *checker) claimAt(owned ownedPartition, at history.Time) *claim {
	for _, cl := range slices.Backward(c.claims[owned]) {
		if cl.began <= at {
			return cl
		}
	}
	return nil
}

// claimOf returns nil for a delivery that breaks the rule Owner by having none.
func (c *checker) claimOf(d *history.Delivery) *claim {
	return c.claimAt(ownedPartition{d.Process, d.Partition}, d.Made)
}
