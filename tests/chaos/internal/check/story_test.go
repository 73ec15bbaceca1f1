package check_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// The offsets of the good story's failing records. All records but otherKey have key a.
const (
	nacked   = 1
	curable  = 3
	poison   = 5
	otherKey = 7
	records  = 50
)

// story is a history of one partition, to be broken in one place.
type story struct{ history.History }

func ms(n int64) history.Time {
	return history.Time(time.Hour).Add(time.Duration(n) * time.Millisecond)
}

// turn is when the good story comes to a record, in ms. Each has a second to itself.
func turn(offset int64) int64 { return 1000 * offset }

// after is when the good story is over, in ms.
const after = 1000 * records

// goodStory keeps every promise of every model: member 1 finishes each record before the next.
func goodStory(scenario workload.Scenario) *story {
	s := &story{history.History{Scenario: scenario}}
	fates := map[int64]workload.Fate{nacked: workload.Nacks, curable: workload.Curable, poison: workload.Poison}
	id := workload.ID(0)
	for offset := range int64(records) {
		for id++; scenario.Fate(id) != fates[offset]; {
			id++
		}
		record, t := history.Record{Place: history.Place{Offset: offset}, ID: id, Key: "a"}, turn(offset)
		if offset == otherKey {
			record.Key = "b"
		}
		s.Records = append(s.Records, record)
		s.Publishes = append(s.Publishes, history.Publish{First: id, Count: 1, Returned: ms(t - 5)})

		switch offset {
		case nacked:
			s.deliver(1, offset, t, history.Nacked)
			s.deliver(1, offset, t+100, history.Done)
		case curable, poison:
			s.deliver(1, offset, t, history.Failed)
			s.Requests = append(s.Requests, history.Order{Place: record.Place, At: ms(t + 100)})
			if offset == curable {
				s.park(1, offset, t+5, history.Replayed)
				s.replay(1, offset, t+200, history.Done)
			} else {
				s.park(1, offset, t+5, history.Ignored)
				s.replay(1, offset, t+200, history.Failed)
				s.Ignores = append(s.Ignores, history.Order{Place: record.Place, At: ms(t + 300)})
			}
		default:
			s.deliver(1, offset, t, history.Done)
		}
	}
	s.Exits = []history.Exit{{Process: 1, Asked: ms(after + 5000), At: ms(after + 5100)}}
	s.Ends = []history.End{{Offset: records, Committed: records}}
	return s
}

// deliver adds a delivery of 10 ms.
func (s *story) deliver(p history.Process, offset, begin int64, outcome history.Outcome) {
	r := s.Records[offset]
	s.Deliveries = append(s.Deliveries, history.Delivery{
		Place: r.Place, ID: r.ID, Process: p, Begin: ms(begin), End: ms(begin + 10), Outcome: outcome,
	})
}

func (s *story) replay(p history.Process, offset, begin int64, outcome history.Outcome) {
	s.deliver(p, offset, begin, outcome)
	s.Deliveries[len(s.Deliveries)-1].ReplayOf = s.letter(offset).Stamp
}

func (s *story) park(p history.Process, offset, at int64, resolution history.Resolution) {
	s.Letters = append(s.Letters, history.Letter{
		Of: s.Records[offset], Entry: fmt.Sprint("0-", len(s.Letters)), Resolution: resolution,
		Stamp: history.Stamp{Process: p, Fetched: ms(at - 5)}, Parked: ms(at),
	})
}

func (s *story) fault(kind history.Kind, p history.Process, begin, end int64) {
	s.Faults = append(s.Faults, history.Fault{Kind: kind, Process: p, Begin: ms(begin), End: ms(end)})
}

// first returns a record's first delivery.
func (s *story) first(offset int64) *history.Delivery {
	return &s.Deliveries[slices.IndexFunc(s.Deliveries, func(d history.Delivery) bool { return d.Offset == offset })]
}

// letter returns a record's first dead letter.
func (s *story) letter(offset int64) *history.Letter {
	return &s.Letters[slices.IndexFunc(s.Letters, func(l history.Letter) bool { return l.Of.Offset == offset })]
}

// forget removes a record's deliveries and replays.
func (s *story) forget(offset int64) {
	s.Deliveries = slices.DeleteFunc(s.Deliveries, func(d history.Delivery) bool { return d.Offset == offset })
}

// move makes a record's only delivery begin at another time.
func (s *story) move(offset, begin int64) {
	s.forget(offset)
	s.deliver(1, offset, begin, history.Done)
}

// stall postpones the deliveries from record 40 on by 20 s.
func (s *story) stall() {
	const from, by = 40, 20 * time.Second
	for i := range s.Deliveries {
		if d := &s.Deliveries[i]; d.Offset >= from {
			d.Begin, d.End = d.Begin.Add(by), d.End.Add(by)
		}
	}
}

// hold parks a record as held instead of delivering it, and releases it at the given time.
func (s *story) hold(offset, parked, released int64) {
	s.forget(offset)
	s.park(1, offset, parked, history.Replayed)
	s.letter(offset).Held = true
	s.replay(1, offset, released, history.Done)
}
