// Package board is what the control topic says: each group's orders, requests and answers. It is pure, and not safe for concurrent use.
package board

import (
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/steer"
)

// Board is the records that have been read. The zero value is empty.
type Board struct {
	groups map[string]*Group
}

// Group is one group's part of a Board.
type Group struct {
	orders     []order    // are in the order of their reading, and have no key twice
	requests   []*Request // are in the order of the log
	newest     int64      // is the offset of the last record that was meant as an order
	unreadable map[format.Key]error
}

// Group returns a group's part, which is empty if the Board knows nothing of it.
func (b *Board) Group(name string) *Group {
	if g := b.groups[name]; g != nil {
		return g
	}
	return &Group{newest: -1}
}

// Groups returns the names of the groups that have had a record.
func (b *Board) Groups() []string { return slices.Sorted(maps.Keys(b.groups)) }

// Apply takes the record at an offset. A nil value deletes its key. A record that cannot be read changes nothing but Fault.
func (b *Board) Apply(key format.Key, value []byte, offset int64) (err error) {
	g := b.groups[key.Group]
	if g == nil {
		if b.groups == nil {
			b.groups = map[string]*Group{}
		}
		g = &Group{newest: -1, unreadable: map[format.Key]error{}}
		b.groups[key.Group] = g
	}
	switch key.Kind {
	case format.RequestKind:
		err = g.applyRequest(key, value, offset)
	case format.AnswerKind:
		err = g.applyAnswer(key, value)
	default:
		g.newest, err = offset, g.applyOrder(key, value)
	}
	delete(g.unreadable, key)
	if err != nil {
		g.unreadable[key] = fmt.Errorf("the control topic's record %q, at offset %d, is ignored: %w", key, offset, err)
	}
	return g.unreadable[key]
}

// Lose prepares for reading a log that is not the one that was read. The orders stay in force, as older than any new ones.
func (b *Board) Lose() {
	for _, g := range b.groups {
		g.requests, g.newest = nil, -1
		clear(g.unreadable)
		for i := range g.orders {
			g.orders[i].lost = true
		}
	}
}

// Fault returns why one of the group's records cannot be read, or nil.
func (g *Group) Fault() error {
	var first error
	for _, err := range g.unreadable {
		if first == nil || err.Error() < first.Error() {
			first = err
		}
	}
	return first
}

func (g *Group) applyRequest(key format.Key, value []byte, offset int64) error {
	if value == nil {
		g.requests = slices.DeleteFunc(g.requests, func(r *Request) bool { return r.ID == key.Request })
		return nil
	}
	request, err := format.DecodeRequest(key, value)
	if err != nil || g.Request(request.ID) != nil { // A retry can store a request twice.
		return err
	}
	g.requests = append(g.requests, &Request{
		Request: request, Offset: offset, Answers: map[offsets.TopicPartition]steer.Answer{},
		Rival: g.FirstRival(request, func(rival *Request) bool { return rival.Offset >= request.Seen }),
	})
	return nil
}

// applyAnswer keeps the first answer, unless a later one tells more: a commit outweighs a refusal, and its Effect is worth having.
func (g *Group) applyAnswer(key format.Key, value []byte) error {
	request := g.Request(key.Request)
	if value == nil || request == nil {
		return nil
	}
	answer, err := format.Decode[steer.Answer](value)
	if err != nil {
		return err
	}
	partition := offsets.TopicPartition{Topic: key.Topic, Partition: key.Partition}
	if first, ok := request.Answers[partition]; !ok || first.Effect == nil && answer.Refusal == "" {
		request.Answers[partition] = *answer
	}
	return nil
}
