package source

import (
	"context"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// fetchAllowance is the most that a claim keeps beyond a share that has shrunk. A fetch of compressed records may fill a whole share.
const fetchAllowance = 4 << 20

// intake is the fetching side of a Claim, guarded by its mutex.
//
// A claim asks for a fetch while it holds less than its share, so it has at most its share and one fetch. Records
// pass from the backlog to the window as the model asks for them, and only while the window fits in the share.
type intake struct {
	share     int // of the budget, in bytes
	backlog   backlog
	lastFetch int   // its bytes, up to fetchAllowance
	next, end int64 // where fetching goes on, and the partition's end when it was last fetched

	// Of the current stream.
	cancel  context.CancelCauseFunc
	request func(room int) // asks for one put; nil until it is connected
	asked   bool

	bound   int64           // no record from this offset on is fetched
	atBound chan<- struct{} // signalled when all before it is finished; nil if there is no bound
}

// opening is where a stream begins.
type opening struct {
	ctx           context.Context // ends when the stream's records are no longer wanted
	cancel        context.CancelCauseFunc
	log           offsets.Log
	offset, bound int64
}

// openStream needs an empty backlog.
func (c *Claim) openStream() opening {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := opening{log: c.log, offset: c.window.Next(), bound: c.bound}
	o.ctx, o.cancel = context.WithCancelCause(c.draining)
	c.cancel, c.next, c.request = o.cancel, o.offset, nil
	return o
}

// connect has request called, under the claim's mutex, whenever the claim wants another put.
func (c *Claim) connect(stream context.Context, request func(room int)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if stream.Err() == nil {
		c.request, c.asked = request, false
		c.refill()
	}
}

// cut drops the backlog, and has fetching begin again at the window's end.
func (c *Claim) cut() {
	c.cancel(nil)
	c.backlog, c.next, c.request = backlog{}, c.window.Next(), nil
}

// put takes a stream's next records: those of a fetch, or else one that a tracer has seen.
func (c *Claim) put(stream context.Context, fetched fetch.Fetched, traced *sarama.ConsumerMessage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Checked under the lock that cut runs under: a record from a cut stream would leave a hole.
	if stream.Err() != nil {
		return
	}
	if c.window.Len()+c.out == 0 {
		c.oldestSince = sinceStart()
	}
	before := c.backlog.bytes
	if c.backlog.add(fetched.Runs); traced != nil {
		c.backlog.addUnpacked(traced)
	}
	c.lastFetch, c.next, c.end, c.asked = min(c.backlog.bytes-before, fetchAllowance), fetched.Next, fetched.End, false
	c.learn(fetched.Log)
	c.refill()
	c.wakeReader()
}

// refill must follow every change that makes room. It keeps a record in the window, so that the position is that record's.
func (c *Claim) refill() {
	c.admit(1)
	if c.backlog.records == 0 { // so that the commit passes markers and aborted records at the log's end
		c.advance(min(c.next, c.bound))
	}
	if room := max(c.share, 1) - c.heldBytes() - c.backlog.bytes; !c.asked && c.request != nil && room > 0 {
		c.asked = true
		c.request(room)
	}
}

// admit brings the window up to n records, as far as there are any and they fit.
func (c *Claim) admit(n int) {
	for more := true; more && c.window.Len() < n; {
		more = c.admitOne(false)
	}
}

// admitAll empties the backlog of a stream that cannot go on. The log may no longer hold those records.
func (c *Claim) admitAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.backlog.records > 0 {
		c.admitOne(true)
	}
}

func (c *Claim) admitOne(force bool) bool {
	record := c.backlog.oldest(c.topic, c.partition)
	if record == nil {
		return false
	}
	size := heldSize(record)
	if to, finished := c.tracker.Inherited(record.Offset); finished {
		c.backlog.drop(size)
		c.passFinished(record.Offset, to, size)
		return true
	}
	if !force && !c.fits(size) {
		return false
	}
	c.backlog.drop(size)
	c.window.Push(record.Offset, size, buffered{record, c.version()})
	c.admitted = max(c.admitted, record.Offset+1)
	return true
}

func (c *Claim) fits(size int) bool { return c.heldBytes()+size <= c.share || c.mayTravelAlone(size) }

// mayTravelAlone does not count a few taken records against a large one: they may be stuck for good.
func (c *Claim) mayTravelAlone(size int) bool {
	return c.window.Len() == 0 && (c.out == 0 || c.outBytes <= c.share/2 && size > c.share/2)
}

func (c *Claim) heldBytes() int { return c.window.Bytes() + c.outBytes }

func (c *Claim) wakeReader() {
	if c.starved {
		c.starved = false
		retry.Signal(c.wake)
	}
}

// atShare reports, after admit has fallen short, whether that was for want of room.
func (c *Claim) atShare() bool { return c.backlog.records > 0 || c.heldBytes() >= max(c.share, 1) }

// setShare gives up records beyond a smaller share, so that a stuck partition
// cannot keep the bytes that newer claims are due. They are fetched again.
func (c *Claim) setShare(share int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shrunk = c.shrunk || share < c.share
	c.share = share
	if c.backlog.records > 0 && c.heldBytes()+c.backlog.bytes > share+c.lastFetch {
		c.cut()
	}
	c.shed()
	c.checkOverdrawn()
	c.refill()
	c.wakeReader()
}

func (c *Claim) shed() {
	if c.window.Shed(c.share - c.outBytes) {
		c.cut()
	}
}
