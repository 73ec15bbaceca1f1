package source

// heads is a heap of the cursors that have records, whose first has the oldest. It holds the keys
// itself and is not generic, since a snapshot reorders it for nearly every record.
type heads []head

type head struct {
	millis    int64 // is the timestamp of the cursor's next record
	partition int32
	cursor    *cursor
}

func headOf(c *cursor) head { return head{c.records[0].Timestamp.UnixMilli(), c.partition, c} }

func (h *head) before(other *head) bool {
	return h.millis < other.millis || h.millis == other.millis && h.partition < other.partition
}

func (h *heads) push(c *cursor) {
	*h = append(*h, headOf(c))
	all := *h
	for i := len(all) - 1; i > 0 && all[i].before(&all[(i-1)/2]); i = (i - 1) / 2 {
		all[i], all[(i-1)/2] = all[(i-1)/2], all[i]
	}
}

// update must follow when the first cursor has moved to another record.
func (h heads) update() {
	if next := headOf(h[0].cursor); next.millis != h[0].millis {
		h.replaceFirst(next)
	}
}

// pop removes the first cursor.
func (h *heads) pop() {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	if len(*h) > 0 {
		h.replaceFirst(last)
	}
}

func (h heads) replaceFirst(with head) {
	i := 0
	for child := 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1].before(&h[child]) {
			child++
		}
		if !h[child].before(&with) {
			break
		}
		h[i] = h[child]
	}
	h[i] = with
}
