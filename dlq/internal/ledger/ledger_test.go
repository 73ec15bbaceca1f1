package ledger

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

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/replay"
)

func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "1000")); err != nil {
		panic(err)
	}
	m.Run()
}

const topic = format.TopicID("now")

var source = replay.Source{Group: "billing", Topic: "orders"}

// world is the two topics, and a naive account of what they mean.
type world struct {
	letters []format.Letter
	start   int
	facts   []format.Fact // compaction leaves holes
	end     int64

	resolved        map[int]bool
	asked, answered map[int]int
	replays         map[int]int
	delayed         []format.Fact // of writers that are slow
	consumer        reader
}

type reader struct {
	*Ledger
	nextFact   int64
	nextLetter int
}

func id(offset int) format.ID { return format.ID{Offset: int64(offset)} }

func dueNow(l *Ledger) []format.ID {
	ids, _ := l.Due(source, time.Time{})
	return ids
}

func (w *world) catchUp(r *reader) *Ledger {
	for _, f := range w.facts {
		if f.Offset >= r.nextFact {
			r.Apply(f)
		}
	}
	r.nextFact = w.end
	r.Trim(0, int64(w.start))
	for ; r.nextLetter < len(w.letters); r.nextLetter++ {
		if !r.Resolved(id(r.nextLetter)) {
			r.Add(id(r.nextLetter), &w.letters[r.nextLetter])
		}
	}
	return r.Ledger
}

func (w *world) fresh() *Ledger { return w.catchUp(&reader{Ledger: New(topic)}) }

func (w *world) store(f format.Fact) {
	f.Offset = w.end
	w.end++
	w.facts = append(w.facts, f)
	switch i := int(f.ID.Offset); {
	case f.Topic != topic:
	case f.Kind == format.Resolved:
		w.resolved[i] = true
	case f.Kind == format.Requested:
		w.asked[i] = f.Request
	default:
		w.answered[i], w.replays[i] = f.Request, f.Replays
	}
}

// write stores a change as a writer does that may die, or be slow, at any point.
func (w *world) write(t *rapid.T, c Change) {
	for _, facts := range [][]format.Fact{c.First, c.Then} {
		confirmed := true
		for _, f := range facts {
			switch rapid.IntRange(0, 7).Draw(t, "fate") {
			case 0:
				confirmed = false
			case 1:
				w.delayed, confirmed = append(w.delayed, f), false
			default:
				w.store(f)
			}
		}
		if !confirmed {
			return
		}
	}
}

// entries compares every letter with every other.
func (w *world) entries() (heads []int) {
	for i := w.start; i < len(w.letters); i++ {
		a := &w.letters[i]
		if !w.resolved[i] && !slices.ContainsFunc(heads, func(head int) bool {
			b := &w.letters[head]
			return a.Located() && a.Record.Offset == b.Record.Offset && a.Handler == b.Handler && slices.Equal(a.Record.Value, b.Record.Value)
		}) {
			heads = append(heads, i)
		}
	}
	return heads
}

func (w *world) pick(t *rapid.T) int {
	heads := w.entries()
	if len(heads) == 0 {
		t.Skip("nothing is pending")
	}
	return rapid.SampledFrom(heads).Draw(t, "entry")
}

func (w *world) check(t *rapid.T, l *Ledger) {
	var due []format.ID
	for _, i := range w.entries() {
		queued := w.asked[i] > w.answered[i]
		if queued && w.letters[i].Replayable {
			due = append(due, id(i))
		}
		status := l.Status(id(i))
		require.Equal(t, []any{false, queued, w.replays[i]}, []any{status.Resolved, status.Queued, status.Replays}, "entry %d", i)
	}
	require.Equal(t, len(w.entries()), l.Len())
	require.Equal(t, due, dueNow(l))
	require.True(t, len(due) == 0 || l.Asked())
	for i := range w.letters {
		require.Equal(t, w.resolved[i], l.Resolved(id(i)), "letter %d", i)
	}
}

func TestLedgerAgreesWithANaiveModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{
			resolved: map[int]bool{}, asked: map[int]int{}, answered: map[int]int{}, replays: map[int]int{},
			consumer: reader{Ledger: New(topic)},
		}
		t.Repeat(map[string]func(*rapid.T){
			"park": func(t *rapid.T) {
				letter := format.Letter{Group: source.Group, Handler: rapid.SampledFrom([]string{"a", "a", "b"}).Draw(t, "handler")}
				letter.Record = sarama.ConsumerMessage{
					Topic: source.Topic, Offset: rapid.Int64Range(format.Unknown, 1).Draw(t, "offset"),
					Value: rapid.SampledFrom([][]byte{{0}, {0}, {1}}).Draw(t, "value"),
				}
				letter.Replayable = letter.Located()
				w.letters = append(w.letters, letter)
			},
			"ignore": func(t *rapid.T) {
				var c Change
				head, before := w.pick(t), w.entries()
				w.fresh().Resolve(&c, id(head), 0, "ignored")
				w.write(t, c)
				if w.resolved[head] {
					before = slices.DeleteFunc(before, func(i int) bool { return i == head })
				}
				require.Equal(t, fmt.Sprint(before), fmt.Sprint(w.entries()), "a copy came back, or another entry went")
			},
			"request": func(t *rapid.T) {
				var c Change
				w.fresh().Request(&c, id(w.pick(t)), nil)
				w.write(t, c)
			},
			"replay": func(t *rapid.T) {
				l := w.catchUp(&w.consumer)
				var c Change
				for _, due := range dueNow(l) {
					if request := l.Status(due).Request; rapid.Bool().Draw(t, "succeeds") {
						l.Resolve(&c, due, request, "replayed")
					} else {
						l.Fail(&c, due, request, errors.New("again"), false)
					}
				}
				from := len(w.facts)
				w.write(t, c)
				for _, f := range w.facts[from:] { // ahead of its reading
					l.Apply(f)
					require.NotContains(t, dueNow(l), f.ID, "it would run in a loop")
				}
			},
			"late write": func(t *rapid.T) {
				if len(w.delayed) == 0 {
					t.Skip("none")
				}
				w.store(w.delayed[0])
				w.delayed = w.delayed[1:]
			},
			"fact of an earlier topic": func(t *rapid.T) {
				w.store(format.Fact{Key: format.Key{Topic: "before", ID: id(w.pick(t)), Kind: format.Resolved}})
			},
			"compact": func(*rapid.T) {
				all := slices.Clone(w.facts)
				w.facts = slices.DeleteFunc(w.facts, func(f format.Fact) bool {
					return slices.ContainsFunc(all, func(later format.Fact) bool { return later.Key == f.Key && later.Offset > f.Offset })
				})
			},
			"prune": func(t *rapid.T) {
				for l := w.fresh(); w.start < len(w.letters) && l.Resolved(id(w.start)); {
					w.start++
				}
				w.facts = slices.DeleteFunc(w.facts, func(f format.Fact) bool {
					return int(f.ID.Offset) < w.start && rapid.Bool().Draw(t, "tombstone")
				})
			},
			"restart":  func(*rapid.T) { w.consumer = reader{Ledger: New(topic)} },
			"catch up": func(t *rapid.T) { w.check(t, w.catchUp(&w.consumer)) },
			"":         func(t *rapid.T) { w.check(t, w.fresh()) },
		})
	})
}
