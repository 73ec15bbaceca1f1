package millrace

import (
	"slices"
	"sync"
)

// claimSet is the claims that a subscription, or a topic, has now.
type claimSet struct {
	mu            sync.Mutex
	claims        []*claim
	acked, nacked uint64 // in those that are gone
}

func (s *claimSet) add(c *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims = append(s.claims, c)
}

func (s *claimSet) remove(c *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims = slices.DeleteFunc(s.claims, func(other *claim) bool { return other == c })
	s.acked, s.nacked = s.acked+c.tally.acked.Load(), s.nacked+c.tally.nacked.Load()
}

func (s *claimSet) list() []*claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.claims)
}

// answers counts those of all its claims, past and present.
func (s *claimSet) answers() (acked, nacked uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	acked, nacked = s.acked, s.nacked
	for _, c := range s.claims {
		acked, nacked = acked+c.tally.acked.Load(), nacked+c.tally.nacked.Load()
	}
	return acked, nacked
}
