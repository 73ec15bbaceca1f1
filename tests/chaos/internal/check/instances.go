package check

import (
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// indexInstances names each static member of a generation after the process that had its instance id at the time.
// Kafka goes on storing the client id of an earlier process when a later one takes over the instance id.
func (c *checker) indexInstances() {
	c.Generations = slices.Clone(c.Generations)
	for i, stored := range c.Generations {
		g := history.Generation{Members: map[history.Process][]int32{}, Topics: map[history.Process][]int{}, Stored: stored.Stored}
		for named, partitions := range stored.Members {
			p := c.holderAt(named, g.Stored)
			g.Members[p], g.Topics[p] = partitions, stored.Topics[named]
		}
		c.Generations[i] = g
	}
}

// holderAt returns the last process that had been started by then with the instance id of p. If p has none, it returns p.
func (c *checker) holderAt(p history.Process, at history.Time) history.Process {
	i := slices.IndexFunc(c.Instances, func(own history.Instance) bool { return own.Process == p })
	if i < 0 {
		return p
	}
	for _, later := range c.Instances[i:] {
		if later.ID == c.Instances[i].ID && later.Since <= at {
			p = later.Process
		}
	}
	return p
}
