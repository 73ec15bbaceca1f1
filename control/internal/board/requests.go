package board

import (
	"slices"
	"time"

	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/steer"
)

// Request is a request on a Board. Only its Answers change.
type Request struct {
	*steer.Request
	Offset  int64
	Answers map[offsets.TopicPartition]steer.Answer
	// Rival is the request that makes this one void, or nil. Every reader of the log finds the same.
	Rival *Request
}

// Open reports whether a partition may still take the request up.
func (r *Request) Open(now time.Time) bool {
	return r.Rival == nil && now.Before(r.Expires) && len(r.Answers) < len(r.Targets)
}

// Requests returns the group's requests, oldest first.
func (g *Group) Requests() []*Request { return g.requests }

// Request returns the request that has an id, or nil.
func (g *Group) Request(id string) *Request {
	if at := slices.IndexFunc(g.requests, func(r *Request) bool { return r.ID == id }); at >= 0 {
		return g.requests[at]
	}
	return nil
}

// FirstRival returns the oldest request that is not void, rivals this one and counts; or nil.
func (g *Group) FirstRival(request *steer.Request, counts func(*Request) bool) *Request {
	for _, other := range g.requests {
		if other.Rival == nil && other.Rivals(request) && counts(other) {
			return other
		}
	}
	return nil
}

// Due returns the oldest request that a partition is to take up, or nil. applied is the id that the partition's commit
// names: neither that request nor any before it is due. answered tells of answers that the Board may lack.
func (g *Group) Due(partition offsets.TopicPartition, applied string, now time.Time, answered func(id string) bool) *steer.Request {
	from := slices.IndexFunc(g.requests, func(r *Request) bool { return r.ID == applied }) + 1
	for _, r := range g.requests[from:] {
		if _, closed := r.Answers[partition]; closed || !r.Open(now) || answered(r.ID) {
			continue
		}
		if _, ok := r.Target(partition); ok {
			return r.Request
		}
	}
	return nil
}
