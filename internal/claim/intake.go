package claim

import (
	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/offsets"
)

const (
	// fetchAllowance is the most that a Buffer keeps beyond a share that has shrunk. A fetch of compressed records may fill a whole share.
	fetchAllowance = 4 << 20
	// jumpBytes is how much of what an earlier owner has finished is worth a new fetch to pass over.
	jumpBytes = 8 << 20
)

// intake is the fetching side of a Buffer, and is guarded by its mutex.
//
// A Buffer asks for a fetch while it holds less than its share, and its backlog less than its pace calls for. So it has at most its
// share and one fetch. Records pass from the backlog to the window as a view asks for them, and only while the window fits in the share.
type intake struct {
	inlet     *Inlet // is the one that is open, or nil
	share     int
	backlog   backlog
	pace      pace
	loans     loans
	lastFetch int   // is the bytes of the last fetch, up to fetchAllowance
	next      int64 // is the offset at which fetching goes on

	answered       bool  // says that a fetch has told the end
	end, polledEnd int64 // are the partition's end, as the last fetch and the last NoteEnd have told it
}

// Inlet is the way into a Buffer for one unbroken series of fetches. The Buffer closes it when it wants fetching to begin
// again elsewhere, and then ignores what is put into it: a record from a closed Inlet would leave a hole.
type Inlet struct {
	// The fetches are to read Log, from Offset up to Bound.
	Log           offsets.Log
	Offset, Bound int64

	buffer  *Buffer
	stop    func(cause error)
	request func(fetch.Want) // asks for one Put, and is nil until Connect
	asked   bool
}

// Open returns an Inlet that goes on where the Buffer has come to. The last one must be closed, and the backlog
// empty. stop is called when the Inlet is closed, under the Buffer's lock.
func (b *Buffer) Open(stop func(cause error)) *Inlet {
	b.mu.Lock()
	defer b.mu.Unlock()
	in := &Inlet{Log: b.history.log, Offset: b.window.Next(), Bound: b.limit.bound, buffer: b, stop: stop}
	b.intake.inlet, b.intake.next = in, in.Offset
	return in
}

// Connect has request called, under the Buffer's lock, whenever the Buffer wants another Put.
func (in *Inlet) Connect(request func(fetch.Want)) {
	b := in.buffer
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.intake.inlet == in {
		in.request = request
		b.refill()
	}
}

// Put takes the next records: the runs of a fetch, or else one record that a tracer has seen.
func (in *Inlet) Put(fetched fetch.Fetched, traced *sarama.ConsumerMessage) {
	b, intake := in.buffer, &in.buffer.intake
	b.mu.Lock()
	defer b.mu.Unlock()
	if intake.inlet != in {
		return
	}
	now := b.config.Now()
	if intake.backlog.records == 0 && intake.next < intake.end {
		intake.pace.excuse(now)
	}
	if b.window.Len()+b.taken.records == 0 {
		if b.history.admitted > 0 {
			b.lull = max(now-b.oldestSince, b.lull-b.lull/4)
		}
		b.oldestSince = now
	}
	before := intake.backlog.bytes
	intake.backlog.add(fetched.Runs)
	intake.loans.add(fetched)
	if traced != nil {
		intake.backlog.addUnpacked(traced)
		intake.pace.age(now) // Such a backlog is never unpacked.
	}
	intake.lastFetch = min(intake.backlog.bytes-before, fetchAllowance)
	intake.next, intake.end, in.asked = fetched.Next, fetched.End, false
	intake.answered = true
	b.learn(fetched.Log)
	b.refill()
	b.wakeIfStarved()
}

// Fail closes an Inlet whose fetches cannot go on. The backlog moves into the
// window whatever the share, because the log may no longer hold those records.
func (in *Inlet) Fail() {
	b := in.buffer
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closeInlet(nil)
	for b.intake.backlog.records > 0 {
		b.admitOne(true)
	}
}

func (b *Buffer) closeInlet(cause error) {
	if in := b.intake.inlet; in != nil {
		b.intake.inlet = nil
		in.stop(cause)
	}
}

// cut drops the backlog, and has fetching begin again at the window's end.
func (b *Buffer) cut() {
	b.closeInlet(nil)
	b.intake.backlog, b.intake.next = backlog{}, b.window.Next()
}

// refill must follow every change that makes room. It keeps a record in the window, so that the position is that record's.
func (b *Buffer) refill() {
	intake := &b.intake
	b.admit(1)
	if intake.backlog.records == 0 { // The commit then passes markers and aborted records at the log's end.
		b.advance(min(intake.next, b.limit.bound))
	}
	if len(intake.loans) > 0 {
		intake.loans.returnBelow(b.position())
	}
	b.ask()
}

// ask has the Inlet fetch more, if the share has room and the backlog is short for its pace.
func (b *Buffer) ask() {
	intake, in := &b.intake, b.intake.inlet
	if in == nil || in.asked || in.request == nil {
		return
	}
	room, ahead := max(intake.share, 1)-b.heldBytes()-intake.backlog.bytes, intake.pace.ahead()
	if room > 0 && intake.backlog.bytes < ahead {
		in.asked = true
		in.request(fetch.Want{Bytes: ahead + leastAhead, Room: min(room, ahead)})
	}
}

// admit brings the window up to n records, as far as there are any and they fit.
func (b *Buffer) admit(n int) {
	for b.window.Len() < n && b.admitOne(false) {
		b.ask()
	}
}

// admitOne takes one record out of the backlog, and reports whether it did. force takes one that does not fit.
func (b *Buffer) admitOne(force bool) bool {
	backlog := &b.intake.backlog
	if backlog.records == 0 {
		return false
	}
	record, unpacked := backlog.oldest(b.config.Topic, b.config.Partition)
	if unpacked {
		b.intake.pace.age(b.config.Now())
	}
	size := heldSize(record)
	if to, finished := b.taken.tracker.Inherited(record.Offset); finished {
		backlog.drop(size)
		b.intake.pace.took(size)
		b.passFinished(record.Offset, to, size)
		return true
	}
	if !force && !b.fits(size) {
		return false
	}
	backlog.drop(size)
	b.intake.pace.took(size)
	b.window.Push(record.Offset, size, buffered{record, b.history.version()})
	b.history.admitted = max(b.history.admitted, record.Offset+1)
	return true
}

// passFinished moves past the record at offset. An earlier owner has finished it, and all others below to.
func (b *Buffer) passFinished(offset, to int64, size int) {
	if to-b.intake.next > jumpBytes/int64(size)+1 {
		b.advance(max(offset+1, min(to, b.limit.bound)))
		b.cut()
	} else {
		b.advance(offset + 1)
	}
}

// fits also lets a record that is too large for the share travel alone. A few
// taken records do not count against it, because they may be stuck for good.
func (b *Buffer) fits(size int) bool {
	share := b.intake.share
	return b.heldBytes()+size <= share ||
		b.window.Len() == 0 && (b.taken.records == 0 || b.taken.bytes <= share/2 && size > share/2)
}

func (b *Buffer) heldBytes() int { return b.window.Bytes() + b.taken.bytes }

// atShare reports, after admit has fallen short, whether that was for want of room.
func (b *Buffer) atShare() bool {
	return b.intake.backlog.records > 0 || b.heldBytes() >= max(b.intake.share, 1)
}

// SetShare sets how many bytes the Buffer may hold. It gives up the records beyond a smaller share, so
// that a stuck partition cannot keep the bytes that newer claims are due. Those records are fetched again.
func (b *Buffer) SetShare(share int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	intake := &b.intake
	b.taken.aboveShare = b.taken.aboveShare || share < intake.share
	intake.share = share
	if intake.backlog.records > 0 && b.heldBytes()+intake.backlog.bytes > share+intake.lastFetch {
		b.cut()
	}
	b.shed()
	b.checkOverdrawn()
	b.refill()
	b.wakeIfStarved()
}

func (b *Buffer) shed() {
	if b.window.Shed(b.intake.share - b.taken.bytes) {
		b.cut()
	}
}
