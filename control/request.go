package control

import (
	"errors"
	"time"

	"github.com/millrace/millrace/control/internal/store"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/steer"
)

// requestsLast is for how long a request and its answers are shown. The next request deletes the older ones.
const requestsLast = 24 * time.Hour

// ErrRefused is in the error for a skip or a rewind that cannot be made as it was asked for.
var ErrRefused = errors.New("refused")

// Request is a skip or a rewind that has been asked for.
type Request struct {
	ID string
	// Action is "skip", "park" or "rewind". To is a rewind's Place.
	Action, To  string
	By, Reason  string
	At, Expires time.Time
	// Moves has one element for each partition.
	Moves []Move
}

// Move is a request's part in one partition.
type Move struct {
	Topic     string
	Partition int32
	// Offset is that of the record to skip, or where a rewind goes.
	Offset int64
	// From is the committed offset before the move. Passed counts the unfinished offsets that it finishes, and Repeated the finished
	// ones that run again; both include offsets that hold no record. From is -1, and the counts are 0, where they are not known.
	From, Passed, Repeated int64

	State State
	// Refusal says why the State is Refused.
	Refusal string
}

// State is what has become of a Move.
type State string

// The states.
const (
	Open    State = "open"    // the partition's owner has yet to take it up
	Done    State = "done"    // it is in the group's commit
	Refused State = "refused" // the partition is as it was
	Expired State = "expired" // it had no answer in time, and nobody takes it up any more; a late commit can still make it Done
)

func moveOf(t steer.Target, effect *steer.Effect) Move {
	move := Move{Topic: t.Topic, Partition: t.Partition, Offset: t.Offset, From: -1}
	if effect != nil {
		move.From, move.Passed, move.Repeated = effect.From, effect.Passed, effect.Repeated
	}
	return move
}

func requestOf(r *steer.Request, answers map[offsets.TopicPartition]steer.Answer) Request {
	request := Request{ID: r.ID, Action: string(r.Action), To: r.To, By: r.By, Reason: r.Reason, At: r.At, Expires: r.Expires}
	if r.Action == steer.Drop {
		request.Action = string(steer.Rewind)
	}
	for _, target := range r.Targets {
		answer, answered := answers[target.TopicPartition()]
		move := moveOf(target, answer.Effect)
		switch move.Refusal = answer.Refusal; {
		case answered && answer.Refusal == "":
			move.State = Done
		case answered:
			move.State = Refused
		case time.Now().Before(r.Expires):
			move.State = Open
		default:
			move.State = Expired
		}
		request.Moves = append(request.Moves, move)
	}
	return request
}

// requests returns those of a group's past day that are not void. A commit that names a request stands in for a missing answer.
func (k *call) requests(s *survey) (requests []Request) {
	k.log.With(func(v store.View) {
		for _, r := range v.Board.Group(s.Name).Requests() {
			if !v.Exists || r.Rival != nil || time.Since(r.At) > requestsLast {
				continue
			}
			request := requestOf(r.Request, r.Answers)
			for i, target := range r.Targets {
				if s.Commits[target.TopicPartition()].Request == r.ID {
					request.Moves[i].State, request.Moves[i].Refusal = Done, ""
				}
			}
			requests = append(requests, request)
		}
	})
	return requests
}
