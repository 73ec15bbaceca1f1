package board

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/steer"
)

func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500")); err != nil {
		panic(err)
	}
	m.Run()
}

const group = "g"

var (
	now        = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	partitions = []offsets.TopicPartition{{Topic: "a"}, {Topic: "a", Partition: 1}, {Topic: "b"}}
)

// record is one of a log. value is a *steer.Order, a *steer.Request, a *steer.Answer, or nil for a tombstone.
type record struct {
	offset int64
	key    format.Key
	value  any
}

type log []record

func (l *log) add(key format.Key, value any) { *l = append(*l, record{int64(len(*l)), key, value}) }

// readInto returns the group's part of the board, once that has taken the log.
func (l log) readInto(t require.TestingT, b *Board) *Group {
	for _, r := range l {
		var (
			encoded = format.Tombstone(r.key)
			err     error
		)
		switch v := r.value.(type) {
		case *steer.Order:
			encoded, err = format.Encode(r.key, v)
		case *steer.Request:
			encoded, err = format.Encode(r.key, v)
		case *steer.Answer:
			encoded, err = format.Encode(r.key, v)
		}
		require.NoError(t, err)
		value, _ := encoded.Value.(sarama.ByteEncoder)
		require.NoError(t, b.Apply([]byte(r.key.String()), value, r.offset))
	}
	return b.Group(group)
}

// replaced reports whether a later record has the key of the i-th.
func (l log) replaced(i int) bool {
	return slices.ContainsFunc(l[i+1:], func(later record) bool { return later.key == l[i].key })
}

// compacted returns what the broker leaves when it compacts the log up to some offset.
func (l log) compacted(t *rapid.T) (left log) {
	head, dropsTombstones := l[:rapid.IntRange(0, len(l)).Draw(t, "compacted up to")], rapid.Bool().Draw(t, "drops tombstones")
	for i, r := range head {
		if !head.replaced(i) && (r.value != nil || !dropsTombstones) {
			left = append(left, r)
		}
	}
	return append(left, l[len(head):]...)
}

// addOrders adds orders of two groups, whose times are in no order and are not after latest; tombstones; and copies, as a retry makes.
func (l *log) addOrders(t *rapid.T, latest time.Time) {
	for range rapid.IntRange(0, 14).Draw(t, "orders") {
		scope := rapid.SampledFrom(append([]offsets.TopicPartition{{Partition: -1}, {Topic: "a", Partition: -1}}, partitions...)).Draw(t, "scope")
		o := steer.Order{Topic: scope.Topic, Partition: scope.Partition, Kind: rapid.SampledFrom([]steer.Kind{steer.Pause, steer.Resume, steer.Rate, steer.InFlight}).Draw(t, "kind")}
		o.Reason, o.At = fmt.Sprint(len(*l)), latest.Add(-time.Duration(rapid.IntRange(0, 2).Draw(t, "age")))
		switch o.Kind {
		case steer.Pause:
			o.Until = rapid.SampledFrom([]time.Time{{}, now, now.Add(time.Second)}).Draw(t, "until")
		case steer.Rate, steer.InFlight:
			o.Partition, o.Limit = steer.EveryPartition, float64(rapid.IntRange(0, 2).Draw(t, "limit"))
		case steer.Resume:
		}
		switch way := rapid.IntRange(0, 9).Draw(t, "way"); {
		case way == 9:
			l.add(format.OrderKey(group, o), nil)
		case way == 8:
			l.add(format.OrderKey("other", o), &o)
		case way == 7 && len(*l) > 0:
			copied := rapid.SampledFrom(*l).Draw(t, "copied")
			l.add(copied.key, copied.value)
		default:
			l.add(format.OrderKey(group, o), &o)
		}
	}
}

// steering is what holds for a partition.
type steering struct {
	pause          *steer.Order
	rate, inFlight float64
}

// steeringOf goes through orders from the oldest, and lets each overwrite what it is about.
func steeringOf(all steer.Orders) (each []steering) {
	for _, p := range partitions {
		var s steering
		for _, o := range all {
			if !o.Covers(p.Topic, p.Partition) {
				continue
			}
			switch o.Kind {
			case steer.Pause:
				s.pause = &o
			case steer.Resume:
				s.pause = nil
			case steer.Rate:
				s.rate = o.Limit
			case steer.InFlight:
				s.inFlight = o.Limit
			}
		}
		each = append(each, s)
	}
	return each
}

// naiveOrders returns the last order of each of the group's keys, unless it has run out.
func (l log) naiveOrders() (all steer.Orders) {
	for i, r := range l {
		if o, ok := r.value.(*steer.Order); ok && r.key.Group == group && !l.replaced(i) && (o.Until.IsZero() || o.Until.After(now)) {
			all = append(all, *o)
		}
	}
	return all
}

func TestOrdersAreThoseOfTheNaiveModelHoweverTheLogIsCompacted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l log
		l.addOrders(t, now)
		g := l.readInto(t, &Board{})
		require.Equal(t, steeringOf(l.naiveOrders()), steeringOf(g.InForce(now)))
		require.Equal(t, g.InForce(now), g.Stored(now))
		require.Equal(t, g.InForce(now), l.compacted(t).readInto(t, &Board{}).InForce(now))
	})
}

func TestLostOrdersStayInForceAsOlderThanNewOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			b             Board
			present, ever log
		)
		for range 3 {
			common := rapid.IntRange(0, len(present)).Draw(t, "the logs part at")
			present = slices.Clone(present[:common])
			present.addOrders(t, now)
			ever = append(ever, present[common:]...)

			b.Lose(int64(common))
			g := present.readInto(t, &b)
			require.Equal(t, steeringOf(ever.naiveOrders()), steeringOf(g.InForce(now)))
			require.Equal(t, steeringOf(present.naiveOrders()), steeringOf(g.Stored(now)))
		}
	})
}

func TestOrderThatIsLaterThanAllOthersIsNewWhereverItIs(t *testing.T) {
	var (
		b             Board
		lost, present log
	)
	pause, resume := steer.Order{Kind: steer.Pause, Partition: -1, Note: steer.Note{At: now}}, steer.Order{Kind: steer.Resume, Partition: -1, Note: steer.Note{At: now.Add(1)}}
	lost.add(format.OrderKey(group, pause), &pause)
	present.add(format.OrderKey(group, resume), &resume)
	require.Len(t, lost.readInto(t, &b).InForce(now), 1)
	b.Lose(1)
	require.Empty(t, present.readInto(t, &b).InForce(now))
}

func requestID(n int) string { return fmt.Sprintf("AAAAAAAAAA%c", 'A'+n) }

// drawRequests returns a log of requests and answers. A retry may store the newest request again, after some of its answers.
func drawRequests(t *rapid.T) (l log) {
	for n := range rapid.IntRange(1, 6).Draw(t, "requests") {
		r := &steer.Request{
			ID: requestID(n), Action: rapid.SampledFrom([]steer.Action{steer.Skip, steer.Park, steer.Rewind, steer.Drop}).Draw(t, "action"),
			Seen: int64(len(l) - rapid.IntRange(0, len(l)).Draw(t, "unseen")), Expires: now.Add(time.Duration(3 - rapid.IntRange(0, 3).Draw(t, "age"))),
		}
		first := rapid.IntRange(0, len(partitions)-1).Draw(t, "first target")
		for i, p := range partitions[first:] {
			if i == 0 || !r.OfOneRecord() && rapid.Bool().Draw(t, "is a target") {
				r.Targets = append(r.Targets, steer.Target{Topic: p.Topic, Partition: p.Partition, Offset: rapid.Int64Range(0, 1).Draw(t, "offset")})
			}
		}
		l.add(format.RequestKey(group, r.ID), r)
		for range rapid.IntRange(0, 3).Draw(t, "answers") {
			id := requestID(n - rapid.IntRange(0, n).Draw(t, "answered"))
			answer := rapid.SampledFrom([]steer.Answer{{}, {Refusal: "no"}, {Effect: &steer.Effect{}}}).Draw(t, "answer")
			l.add(format.AnswerKey(group, id, rapid.SampledFrom(partitions).Draw(t, "partition")), &answer)
		}
		if rapid.Bool().Draw(t, "retried") {
			l.add(format.RequestKey(group, r.ID), r)
		}
	}
	return l
}

// naiveDue returns the id of the request that is due, or "". It searches the whole log for every fact.
func (l log) naiveDue(p offsets.TopicPartition, applied string) (due string) {
	var valid []record
	for i, r := range l {
		request, ok := r.value.(*steer.Request)
		if !ok || slices.ContainsFunc(l[:i], func(earlier record) bool { return earlier.key == r.key }) {
			continue
		}
		void := slices.ContainsFunc(valid, func(other record) bool {
			return other.offset >= request.Seen && other.value.(*steer.Request).Rivals(request)
		})
		if !void {
			valid = append(valid, r)
		}
		answered := slices.ContainsFunc(l, func(other record) bool { return other.key == format.AnswerKey(group, request.ID, p) })
		targeted := slices.ContainsFunc(request.Targets, func(t steer.Target) bool { return t.TopicPartition() == p })
		switch {
		case request.ID == applied:
			due = ""
		case due == "" && !void && !answered && targeted && request.Expires.After(now):
			due = request.ID
		}
	}
	return due
}

// seenBetweenCopies reports whether an author has read a request's first copy, but not its second. Once the
// first is compacted away, that author's request can count as void; see docs/control-format.md.
func (l log) seenBetweenCopies() bool {
	return slices.ContainsFunc(l, func(first record) bool {
		return first.key.Kind == format.RequestKind && slices.ContainsFunc(l, func(second record) bool {
			return second.key == first.key && slices.ContainsFunc(l[second.offset+1:], func(later record) bool {
				r, ok := later.value.(*steer.Request)
				return ok && r.Seen > first.offset && r.Seen <= second.offset
			})
		})
	})
}

func dueID(g *Group, p offsets.TopicPartition, applied string) string {
	if due := g.Due(p, applied, now, func(string) bool { return false }); due != nil {
		return due.ID
	}
	return ""
}

func TestDueRequestIsThatOfTheNaiveModelHoweverTheLogIsCompacted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := drawRequests(t)
		whole, compacted, same := l.readInto(t, &Board{}), l.compacted(t).readInto(t, &Board{}), !l.seenBetweenCopies()
		for _, p := range partitions {
			for _, applied := range []string{"", requestID(0), requestID(1), requestID(3)} {
				want := l.naiveDue(p, applied)
				require.Equal(t, want, dueID(whole, p, applied), "%v after %q", p, applied)
				if same {
					require.Equal(t, want, dueID(compacted, p, applied), "%v after %q, compacted", p, applied)
				}
			}
		}
	})
}

func TestAnswerThatTellsMostIsKeptUntilItsRequestIsDeleted(t *testing.T) {
	var b Board
	id, p := requestID(0), partitions[0]
	request := record{0, format.RequestKey(group, id), &steer.Request{Action: steer.Skip, Targets: []steer.Target{{Topic: p.Topic}}}}
	g := log{request}.readInto(t, &b)
	refused, done, told := steer.Answer{Refusal: "no"}, steer.Answer{}, steer.Answer{Effect: &steer.Effect{Passed: 1}}
	for _, step := range [][2]steer.Answer{{refused, refused}, {done, done}, {refused, done}, {told, told}, {done, told}, {refused, told}} {
		log{{1, format.AnswerKey(group, id, p), &step[0]}}.readInto(t, &b)
		require.Equal(t, step[1], g.Request(id).Answers[p])
	}
	log{{2, request.key, nil}}.readInto(t, &b)
	require.Empty(t, g.Requests())
	require.Empty(t, g.answers)
}

func TestUnreadableRecordIsAFaultOfItsGroupAndAForeignOneOfAll(t *testing.T) {
	var b Board
	require.NoError(t, b.Apply([]byte("pause/g/*/*"), []byte(`{"format":1,"data":{}}`), 0))
	require.ErrorContains(t, b.Apply([]byte("pause/g/*/*"), []byte(`{`), 1), "at offset 1")
	require.NoError(t, b.Apply([]byte("pause/g/*/*"), []byte(`{`), 2), "that is no news")
	require.ErrorContains(t, b.Group(group).Fault(), "at offset 2")
	require.Len(t, b.Group(group).InForce(now), 1)
	require.NoError(t, b.Group("other").Fault())

	require.ErrorIs(t, b.Apply(nil, []byte("v"), 3), errForeign)
	require.ErrorIs(t, b.Group("other").Fault(), errForeign)
	b.Lose(0)
	require.NoError(t, b.Group(group).Fault())
}
