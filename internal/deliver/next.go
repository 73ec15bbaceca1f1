package deliver

import "github.com/millrace/millrace/internal/replay"

// Start says what a model may start on a partition.
type Start int

const (
	// StartNothing forbids every start, also of a retry or of a record that waits behind its key.
	StartNothing Start = iota
	// StartReplay comes with a replay, which goes before the live records. SettleReplay must follow.
	StartReplay
	// StartTaken allows only what the model has taken earlier. A replay is on its way, and a new live record would overtake it.
	StartTaken
	// StartLive allows the next live record, as well as what the model has taken earlier.
	StartLive
)

// Next answers "what may start next on this partition?" for every model. A model asks before
// each record or replay that it starts, and again after each SettleReplay. When nothing that
// the model has may start, it waits until the claim is woken or drains, and then asks again.
//
// Next says what goes first, and Admit says when: pauses, rates and the breaker are the gate's. Idle calls ask neither.
//
// A model that has no place for a replay at the moment passes false. Next then looks for none.
func (c *Claim) Next(takesReplay bool) (Start, *replay.Replay) {
	if c.IsDraining() {
		return StartNothing, nil
	}
	if takesReplay && c.replays != nil {
		r, coming := c.takeReplay()
		if r != nil {
			return StartReplay, r
		}
		if coming {
			return StartTaken, nil
		}
	}
	return StartLive, nil
}
