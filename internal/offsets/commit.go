package offsets

import (
	"cmp"
	"slices"
)

// Commit is a set of finished offsets: all below Offset, and Acks, which ascend from there with none adjacent.
type Commit struct {
	Offset int64
	Acks   []Range
	Log    Log // that the offsets belong to; Union and Below leave it out
}

// End returns the offset after the highest that is finished.
func (c Commit) End() int64 {
	if len(c.Acks) == 0 {
		return c.Offset
	}
	return c.Acks[len(c.Acks)-1].To
}

// Has reports whether an offset is finished.
func (c Commit) Has(offset int64) bool {
	return offset < c.Offset || slices.ContainsFunc(c.Acks, func(r Range) bool { return r.From <= offset && offset < r.To })
}

// Count returns how many offsets are finished, from zero on.
func (c Commit) Count() int64 {
	n := c.Offset
	for _, r := range c.Acks {
		n += r.To - r.From
	}
	return n
}

// Union returns what either has finished. The Acks of other may be in any order.
func (c Commit) Union(other Commit) Commit {
	all := slices.Concat(c.Acks, other.Acks)
	slices.SortFunc(all, func(a, b Range) int { return cmp.Compare(a.From, b.From) })
	union := Commit{Offset: max(c.Offset, other.Offset)}
	for _, r := range all {
		switch last := len(union.Acks) - 1; {
		case r.From <= union.Offset:
			union.Offset = max(union.Offset, r.To)
		case last >= 0 && r.From <= union.Acks[last].To:
			union.Acks[last].To = max(union.Acks[last].To, r.To)
		default:
			union.Acks = append(union.Acks, r)
		}
	}
	return union
}

// Below returns what is finished below an offset.
func (c Commit) Below(offset int64) Commit {
	below := Commit{Offset: min(c.Offset, offset)}
	for _, r := range c.Acks {
		if r.From < offset {
			below.Acks = append(below.Acks, Range{r.From, min(r.To, offset)})
		}
	}
	return below
}
