// Package board is what the control topic says: each group's orders, requests and answers. It is pure, and not safe for concurrent use.
package board

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/control/internal/format"
)

// Board is the records that have been read. The zero value is empty.
type Board struct {
	groups  map[string]*Group
	foreign faults // has the records whose keys name no group
	// readBelow is where the present log parts from the lost one. The records below it come a second time.
	readBelow int64
}

// Group is one group's part of a Board.
type Group struct {
	board *Board

	stored   orders    // are those of the present log
	obeyed   orders    // are those of the lost logs too
	newest   int64     // is the offset of the last record that was meant as an order
	latestAt time.Time // is the latest time of any order that has been read

	requests []*Request // are in the order of the log
	// answers are by request id. They can come before their request, once compaction has dropped its first copy.
	answers    map[string]answers
	unreadable faults
}

// Group returns a group's part, which is empty if the Board knows nothing of it.
func (b *Board) Group(name string) *Group {
	if g := b.groups[name]; g != nil {
		return g
	}
	return &Group{board: b, newest: -1}
}

// Groups returns the names of the groups that have had a record.
func (b *Board) Groups() []string { return slices.Sorted(maps.Keys(b.groups)) }

// Apply takes the record at an offset. A nil value deletes its key, and reports are passed over.
// A record that cannot be read changes nothing but Fault. The error tells of it, unless that would be no news.
func (b *Board) Apply(storedKey, value []byte, offset int64) error {
	key, ok := format.ParseKey(storedKey)
	if !ok {
		var err error
		if value != nil { // The key is not quoted, since it may be a misdirected message's.
			err = fmt.Errorf("the control topic's record at offset %d is ignored: %w", offset, errForeign)
		}
		return b.foreign.note(string(storedKey), offset, err)
	}
	if key.Kind == format.ReportKind {
		return nil
	}

	g := b.Group(key.Group)
	if b.groups == nil {
		b.groups = map[string]*Group{}
	}
	b.groups[key.Group] = g
	var err error
	switch key.Kind {
	case format.RequestKind:
		err = g.applyRequest(key, value, offset)
	case format.AnswerKind:
		err = g.applyAnswer(key, value)
	default:
		g.newest, err = offset, g.applyOrder(key, value, offset)
	}
	if err != nil {
		err = fmt.Errorf("the control topic's record %q, at offset %d, is ignored: %w", key, offset, err)
	}
	return g.unreadable.note(string(storedKey), offset, err)
}

// Lose prepares for reading, from its beginning, a log that agrees with the one that was read only below an
// offset. The orders stay in force, as older than any new ones.
func (b *Board) Lose(from int64) {
	b.foreign, b.readBelow = nil, from
	for _, g := range b.groups {
		*g = Group{board: b, newest: -1, obeyed: g.obeyed, latestAt: g.latestAt}
	}
}

// Fault returns why a record that is the group's, or nobody's, cannot be read; or nil.
func (g *Group) Fault() error { return cmp.Or(g.unreadable.oldest(), g.board.foreign.oldest()) }

var errForeign = errors.New("its key is not of the control topic's format")

// mostFaults keeps a producer that has the wrong topic from filling the memory and the log of every member.
const mostFaults = 20

// faults are the keys whose last record cannot be read.
type faults map[string]fault

type fault struct {
	offset int64
	err    error
}

// note takes the result of reading a key's record. It returns err if the key had no fault before, and there is room for it.
func (f *faults) note(key string, offset int64, err error) error {
	_, known := (*f)[key]
	switch {
	case err == nil:
		delete(*f, key)
	case known:
		(*f)[key] = fault{offset, err}
	case len(*f) < mostFaults:
		if *f == nil {
			*f = faults{}
		}
		(*f)[key] = fault{offset, err}
		return err
	}
	return nil
}

func (f faults) oldest() error {
	var first fault
	for _, other := range f {
		if first.err == nil || other.offset < first.offset {
			first = other
		}
	}
	return first.err
}
