package check

import (
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// publication is what the publisher was told of a message.
type publication struct {
	confirmed bool
	returned  history.Time
}

func (c *checker) publications() map[workload.ID]publication {
	all := map[workload.ID]publication{}
	for _, call := range c.Publishes {
		for i := range call.Count {
			all[call.First+workload.ID(i)] = publication{true, call.Returned}
		}
		for _, id := range call.Unconfirmed {
			all[id] = publication{false, call.Returned}
		}
	}
	return all
}

// checkLog compares the logs with what was published.
func (c *checker) checkLog() {
	published, found, newest := c.publications(), map[workload.ID]*message{}, map[lane]*message{}
	for _, m := range c.messages {
		if m.earlier != nil {
			continue
		}
		p, sent := published[m.ID]
		before := newest[keyLane(m)]
		switch {
		case !sent:
			c.violate(Log, "message %d at %v was never published", m.ID, m.Place)
		case found[m.ID] != nil:
			c.violate(Log, "message %d is in the log twice, at %v and %v", m.ID, found[m.ID].Place, m.Place)
		case !p.confirmed: // it may land at any time
		case before != nil && before.ID > m.ID:
			c.violate(Log, "message %d at %v is behind %d of the same key", m.ID, m.Place, before.ID)
		default:
			newest[keyLane(m)] = m
		}
		found[m.ID] = m
	}
	for _, call := range c.Publishes {
		for id := call.First; id < call.First+workload.ID(call.Count); id++ {
			if published[id].confirmed && found[id] == nil {
				c.violate(Log, "message %d was confirmed at %v, but is not in the log", id, call.Returned)
			}
		}
	}
}

// checkLoss wants every record of the surviving log to have succeeded or been ignored, in each pass that wanted it.
func (c *checker) checkLoss() {
	for _, m := range c.messages {
		waived := m.waived() && len(m.letters) == 0 || c.copied(m)
		if m.succeeded == never && !m.resolvedAs(history.Ignored) && !m.gone && !waived {
			c.violate(Lost, "%v neither succeeded nor was ignored (message %d, %d deliveries, %d dead letters)", m.Place, m.ID, len(m.live), len(m.letters))
		}
	}
}
