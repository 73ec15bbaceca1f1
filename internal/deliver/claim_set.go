package deliver

import (
	"slices"
	"sync"
)

// ClaimSet is the present claims of a subscription, or of a topic. The zero value is empty. It is safe for concurrent use.
type ClaimSet struct {
	mu                    sync.Mutex
	claims                []*Claim
	pastAcked, pastNacked uint64 // the answers of the claims that were removed
	pastOpenings          uint64
}

// Add puts a claim in the set.
func (s *ClaimSet) Add(c *Claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims = append(s.claims, c)
}

// Remove takes a claim out of the set, and keeps the count of its answers.
func (s *ClaimSet) Remove(c *Claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims = slices.DeleteFunc(s.claims, func(other *Claim) bool { return other == c })
	s.pastAcked += c.acked.Load()
	s.pastNacked += c.nacked.Load()
	s.pastOpenings += c.openings.Load()
}

// List returns the claims that are in the set.
func (s *ClaimSet) List() []*Claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.claims)
}

// BreakerOpenings counts how often a breaker has opened on the claims of one topic that are or were in the set.
func (s *ClaimSet) BreakerOpenings() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	openings := s.pastOpenings
	for _, c := range s.claims {
		openings += c.openings.Load()
	}
	return openings
}

// Answers counts the acks and nacks of every claim that is or was in the set.
func (s *ClaimSet) Answers() (acked, nacked uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	acked, nacked = s.pastAcked, s.pastNacked
	for _, c := range s.claims {
		acked += c.acked.Load()
		nacked += c.nacked.Load()
	}
	return acked, nacked
}
