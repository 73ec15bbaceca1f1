package check_test

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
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
	silent   = 48 // With transactions it has no outputs, and every other record has two.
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

// atLast is when the good story makes its only commit, in ms. All that a test adds comes before it.
const atLast = 3 * after

// goodStory keeps every promise of every model: member 1 finishes each record before the next.
func goodStory(scenario workload.Scenario) *story {
	s := &story{history.History{Scenario: scenario, TopicIDs: []string{"first"}}}
	s.claim(1, -1000)
	fates := map[int64]workload.Fate{nacked: workload.Nacks, curable: workload.Curable, poison: workload.Poison}
	id := workload.ID(0)
	for offset := range int64(records) {
		outputs := 2
		if offset == silent {
			outputs = 0
		}
		for id++; scenario.Fate(id) != fates[offset] || scenario.Transactional() && scenario.Outputs(id) != outputs; {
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
			s.Requests = append(s.Requests, history.Order{ID: id, At: ms(t + 100)})
			if offset == curable {
				s.park(1, offset, t+5, history.Replayed)
				s.replay(1, offset, t+200, history.Done)
				s.letter(offset).Resolved = ms(t + 300)
			} else {
				s.park(1, offset, t+5, history.Ignored)
				s.replay(1, offset, t+200, history.Failed)
				s.Ignores = append(s.Ignores, history.Order{ID: id, At: ms(t + 300)})
				s.letter(offset).Resolved = ms(t + 310)
			}
		default:
			s.deliver(1, offset, t, history.Done)
		}
	}
	s.Exits = []history.Exit{{Process: 1, Asked: ms(after + 5000), At: ms(after + 5100)}}
	s.Ends = []history.End{{Offset: records, Committed: records}}
	s.commit(records, atLast, "")
	return s
}

// claim has the group give the partition to the process, which begins at once.
func (s *story) claim(p history.Process, at int64) {
	s.assign(p, at-1)
	s.Claims = append(s.Claims, history.Turn{Process: p, At: ms(at)})
}

// assign adds a generation that holds members 1 to 3.
func (s *story) assign(p history.Process, at int64) {
	members := map[history.Process][]int32{1: nil, 2: nil, 3: nil}
	members[p] = []int32{0}
	s.Generations = append(s.Generations, history.Generation{Members: members, Stored: ms(at)})
}

func (s *story) release(p history.Process, at int64) {
	s.Releases = append(s.Releases, history.Turn{Process: p, At: ms(at)})
}

// handOver moves the partition from member 1 to member 2, once the good story is over.
func (s *story) handOver() {
	s.release(1, after-200)
	s.claim(2, after-100)
}

// storeAllBut commits the good story just before it is over, but for count records from the offset on.
func (s *story) storeAllBut(offset, count int64) {
	fields := ""
	if rest := records - offset - count; rest > 0 {
		fields = acks(offset, count, rest)
	}
	s.commit(offset, after-300, fields)
}

// crash kills member 1 once the good story is over, with count records from the offset on not stored. Member 2 takes over.
func (s *story) crash(offset, count int64) {
	s.storeAllBut(offset, count)
	s.fault(history.Kill, 1, after-200, after-200)
	s.claim(2, after-100)
}

// endAt moves the partition's end, and the last commit with it.
func (s *story) endAt(offset int64) {
	s.Ends[0].Offset, s.Ends[0].Committed, s.Commits[len(s.Commits)-1].Offset = offset, offset, offset
}

// commit takes the metadata's fields, each with its semicolon.
func (s *story) commit(offset, at int64, fields string) {
	s.store(history.Commit{Offset: offset, Metadata: "millrace/1" + fields, Stored: ms(at)})
}

func (s *story) store(commit history.Commit) {
	s.Commits = append(s.Commits, commit)
	slices.SortStableFunc(s.Commits, func(a, b history.Commit) int { return cmp.Compare(a.Stored, b.Stored) })
}

// acks encodes the field for runs of unfinished and finished offsets from the base on.
func acks(base int64, runs ...int64) string {
	bits := ""
	for i, run := range runs {
		if i == 0 {
			run++
		}
		digits := strconv.FormatInt(run, 2)
		bits += strings.Repeat("0", len(digits)-1) + digits
	}
	packed := make([]byte, (len(bits)+7)/8)
	for i, bit := range []byte(bits) {
		packed[i/8] |= (bit - '0') << (7 - i%8)
	}
	text := fmt.Sprintf("%d:%s", base, base64.RawURLEncoding.EncodeToString(packed))
	return fmt.Sprintf(";acks=%s:%08x", text, crc32.ChecksumIEEE([]byte(text)))
}

// deliver adds a delivery of 10 ms.
func (s *story) deliver(p history.Process, offset, begin int64, outcome history.Outcome) *history.Delivery {
	return s.deliverRecord(p, s.Records[offset], begin, outcome)
}

func (s *story) deliverRecord(p history.Process, r history.Record, begin int64, outcome history.Outcome) *history.Delivery {
	s.Deliveries = append(s.Deliveries, history.Delivery{
		Place: r.Place, ID: r.ID, Process: p, Made: ms(begin), Begin: ms(begin), End: ms(begin + 10), Outcome: outcome,
		Attempt: len(s.Deliveries) + 1,
	})
	return &s.Deliveries[len(s.Deliveries)-1]
}

func (s *story) replay(p history.Process, offset, begin int64, outcome history.Outcome) {
	s.deliver(p, offset, begin, outcome).ReplayOf = s.letter(offset).Stamp
}

func (s *story) park(p history.Process, offset, at int64, resolution history.Resolution) {
	s.Letters = append(s.Letters, history.Letter{
		Of: s.Records[offset], Entry: fmt.Sprint("0-", len(s.Letters)), Resolution: resolution,
		Stamp: history.Stamp{Process: p, Fetched: ms(at - 5)}, Parked: ms(at),
		Actions: []history.Action{{Kind: "replay", Outcome: "resolved"}, {Kind: "ignore", Outcome: "resolved"}},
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
			d.Made, d.Begin, d.End = d.Made.Add(by), d.Begin.Add(by), d.End.Add(by)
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
