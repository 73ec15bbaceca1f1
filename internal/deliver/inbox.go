package deliver

import "context"

// This file has what package inbox needs to know of a delivery, and what others need to know of an inbox.

// InboxKey is the context key under which an inbox keeps the database transaction of a handler's run.
type InboxKey struct{}

// InInbox reports whether ctx is that of a handler whose work an inbox may yet roll back.
func InInbox(ctx context.Context) bool { return ctx.Value(InboxKey{}) != nil }

// BehindUnfinished returns the deliveries of c's batch that follow, in their partition, a live record which is
// nacked or set aside. It returns nil for a batch by key, where the subscriber keeps such messages from running. c may be nil.
func (c *Context) BehindUnfinished() map[*Context]bool {
	if c == nil || !c.inWholeBatch() || c.inBatchByKey() {
		return nil
	}
	behind, blocked := map[*Context]bool{}, map[*Origin]bool{}
	for _, item := range c.batch.items {
		switch {
		case item.Message == nil || item.Replay != nil || item.Parked.Load():
		case blocked[item.Origin]:
			behind[item] = true
		case item.Aside.Load() || IsNacked(item.Message):
			blocked[item.Origin] = true
		}
	}
	return behind
}
