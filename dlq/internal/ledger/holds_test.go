package ledger

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/replay"
)

// fate is what the naive model knows of a source record.
type fate struct {
	key      string
	letter   int // in the queue, or -1
	failures int
	failedAt time.Time
	asked    bool
	over     bool // handled or ignored
}

func keyed(key string, offset int) *sarama.ConsumerMessage {
	return &sarama.ConsumerMessage{Topic: source.Topic, Offset: int64(offset), Key: []byte(key)}
}

// A consumer acts only on the ledger's answers, and the model checks each against the fates.
func TestHoldsAndSchedulesAgreeWithANaiveModel(t *testing.T) {
	schedule := []time.Duration{2 * time.Second, 5 * time.Second}
	rapid.Check(t, func(t *rapid.T) {
		w := &world{resolved: map[int]bool{}, asked: map[int]int{}, answered: map[int]int{}, replays: map[int]int{}, consumer: reader{Ledger: New(topic)}}
		now := time.Unix(1000, 0)
		var fates []*fate

		// ahead returns the first unfinished record of the same key before the i-th, or -1.
		ahead := func(i int) int {
			return slices.IndexFunc(fates[:i], func(f *fate) bool { return !f.over && f.key == fates[i].key && f.key != "" })
		}
		dueAt := func(f *fate) (at time.Time) {
			if f.failures > 0 && f.failures <= len(schedule) {
				return f.failedAt.Add(schedule[f.failures-1])
			}
			return at
		}
		store := func(c Change) {
			for _, f := range slices.Concat(c.First, c.Then) {
				f.At = now
				w.store(f)
			}
		}
		pick := func(t *rapid.T) (int, *fate) {
			letter := w.pick(t)
			i := slices.IndexFunc(fates, func(f *fate) bool { return f.letter == letter })
			return i, fates[i]
		}
		park := func(i int, held bool) {
			f := fates[i]
			f.letter = len(w.letters)
			w.letters = append(w.letters, format.Letter{
				Record: *keyed(f.key, i), Group: source.Group,
				Replayable: true, Holds: f.key != "", Held: held, Schedule: schedule, FailedAt: now,
			})
			w.consumer.Add(id(f.letter), &w.letters[f.letter]) // ahead of its reading
		}
		consume := func(t *rapid.T) {
			i, f := len(fates), &fate{key: rapid.SampledFrom([]string{"", "a", "a", "b"}).Draw(t, "key"), letter: -1}
			fates = append(fates, f)
			switch admission := w.consumer.Admit(source, keyed(f.key, i), nil, Older).Admission; admission {
			case replay.Run:
				require.Negative(t, ahead(i), "it would overtake")
				if f.over = rapid.Bool().Draw(t, "succeeds"); !f.over {
					f.failures, f.failedAt = 1, now
					park(i, false)
				}
			case replay.Hold:
				park(i, true)
			default:
				require.Equal(t, replay.Wait, admission)
				fates = fates[:i]
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"consume": consume, "consume more": consume,
			"replay": func(t *rapid.T) {
				l := w.catchUp(&w.consumer)
				var want []format.ID
				for i, f := range fates {
					if !f.over && ahead(i) < 0 && (f.asked || f.failures == 0 || !dueAt(f).IsZero() && !dueAt(f).After(now)) {
						want = append(want, id(f.letter))
					}
				}
				due, _ := l.Due(source, now)
				require.Equal(t, want, due)
				for _, letter := range due {
					f, c := fates[w.letters[letter.Offset].Record.Offset], Change{}
					if f.over = rapid.Bool().Draw(t, "succeeds"); f.over {
						l.Resolve(&c, letter, l.Status(letter).Request, "replayed")
					} else {
						f.failures, f.failedAt, f.asked = f.failures+1, now, false
						l.Fail(&c, letter, l.Status(letter).Request, errors.New("again"), false)
					}
					store(c)
				}
			},
			"ignore": func(t *rapid.T) {
				_, f := pick(t)
				var c Change
				w.fresh().Resolve(&c, id(f.letter), 0, "ignored")
				store(c)
				f.over = true
			},
			"request": func(t *rapid.T) {
				if i, f := pick(t); ahead(i) < 0 {
					var c Change
					w.fresh().Request(&c, id(f.letter), nil)
					store(c)
					f.asked = true
				}
			},
			"restart": func(*rapid.T) {
				w.consumer = reader{Ledger: New(topic)}
				w.catchUp(&w.consumer)
			},
			"tick": func(*rapid.T) { now = now.Add(time.Second) },
			"": func(t *rapid.T) {
				l, live := w.fresh(), map[string]replay.Admission{"a": replay.Run, "b": replay.Run}
				for i, f := range fates {
					if f.over {
						continue
					}
					status := l.Status(id(f.letter))
					if head := ahead(i); head >= 0 {
						require.Equal(t, []any{true, id(fates[head].letter)}, []any{status.Held, status.HeldBy})
						again := l.Admit(source, keyed(f.key, i), nil, Older).Admission
						require.Equal(t, map[bool]replay.Admission{true: replay.Wait, false: replay.Pass}[fates[head].failures == 0], again)
						namesake := keyed(f.key, i) // of a recreated topic
						namesake.Value = []byte("other")
						again = l.Admit(source, namesake, nil, Older).Admission
						require.NotEqual(t, replay.Pass, again)
						continue
					}
					require.Equal(t, []any{false, f.asked || f.failures == 0}, []any{status.Held, status.Queued})
					require.True(t, status.Queued || status.DueAt.Equal(dueAt(f)))
					live[f.key] = map[bool]replay.Admission{true: replay.Wait, false: replay.Hold}[f.failures == 0]
				}
				for _, key := range []string{"a", "b"} {
					admission := l.Admit(source, keyed(key, len(fates)), nil, Older).Admission
					require.Equal(t, live[key], admission)
				}
			},
		})
	})
}
