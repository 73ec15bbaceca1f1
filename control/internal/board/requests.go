package board

import (
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/steer"
)

// answers are those to one request.
type answers = map[offsets.TopicPartition]steer.Answer

// Request is a request on a Board. Only its Answers change.
type Request struct {
	*steer.Request
	Offset  int64
	Answers map[offsets.TopicPartition]steer.Answer // has only partitions that are among the Targets
	// Rival is the request that makes this one void, or nil. Every reader of the log finds the same.
	Rival *Request
}

func (g *Group) applyRequest(key format.Key, value []byte, offset int64) error {
	if value == nil {
		if key == format.RequestKey(key.Group, key.Request) {
			g.requests = slices.DeleteFunc(g.requests, func(r *Request) bool { return r.ID == key.Request })
			delete(g.answers, key.Request)
		}
		return nil
	}
	request, err := format.DecodeRequest(key, value)
	if err != nil || g.Request(request.ID) != nil { // A retry can store a request twice.
		return err
	}
	early := g.answersTo(request.ID)
	maps.DeleteFunc(early, func(p offsets.TopicPartition, _ steer.Answer) bool { return !isTarget(request, p) })
	g.requests = append(g.requests, &Request{
		Request: request, Offset: offset, Answers: early,
		Rival: g.FirstRival(request, func(rival *Request) bool { return rival.Offset >= request.Seen }),
	})
	return nil
}

// applyAnswer keeps the first answer, unless a later one tells more: a commit outweighs a refusal, and its Effect is worth having.
func (g *Group) applyAnswer(key format.Key, value []byte) error {
	partition := offsets.TopicPartition{Topic: key.Topic, Partition: key.Partition}
	if value == nil {
		delete(g.answers[key.Request], partition)
		return nil
	}
	answer, err := format.DecodeAnswer(key, value)
	if r := g.Request(key.Request); err != nil || r != nil && !isTarget(r.Request, partition) {
		return err
	}
	given := g.answersTo(key.Request)
	if first, ok := given[partition]; !ok || first.Effect == nil && answer.Refusal == "" {
		given[partition] = *answer
	}
	return nil
}

// answersTo returns the map that holds a request's answers, and makes it if need be.
func (g *Group) answersTo(id string) answers {
	if g.answers == nil {
		g.answers = map[string]answers{}
	}
	if g.answers[id] == nil {
		g.answers[id] = answers{}
	}
	return g.answers[id]
}

func isTarget(request *steer.Request, partition offsets.TopicPartition) bool {
	_, ok := request.Target(partition)
	return ok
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
		if _, closed := r.Answers[partition]; !closed && r.Open(now) && isTarget(r.Request, partition) && !answered(r.ID) {
			return r.Request
		}
	}
	return nil
}
