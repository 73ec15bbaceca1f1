package follow

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/replay"
)

// unreadFor is how long a key stays held by a letter that readings do not find. A broker
// may still show the log that was there before; or the letter is resolved or lost already.
const unreadFor = 2 * time.Second

// unread holds the keys of the letters that this process has parked, until the ledger has read those.
// They are kept apart from the ledger because a write does not tell which log it went to, so
// its offset may be that of another letter in the ledger. It is safe for concurrent use.
type unread struct {
	count atomic.Int32 // the number of keys, so that a healthy record needs no lock
	mu    sync.Mutex
	keys  map[heldKey]parking
}

type heldKey struct {
	replay.Source
	key string
}

// parking is the latest letter that this process has parked for a key.
type parking struct {
	id   format.ID
	tail ledger.Tail
	at   time.Time // when the broker had confirmed it
}

func (u *unread) add(source replay.Source, id format.ID, letter *format.Letter) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.keys == nil {
		u.keys = map[heldKey]parking{}
	}
	u.keys[heldKey{source, string(letter.Record.Key)}] = parking{id, ledger.TailOf(letter), time.Now()}
	u.count.Store(int32(len(u.keys)))
}

// tail returns the key's latest letter, or nil. Call tail before asking the ledger, since a letter enters the ledger before it is dropped here.
func (u *unread) tail(source replay.Source, key []byte) *ledger.Tail {
	if u.count.Load() == 0 {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if p, ok := u.keys[heldKey{source, string(key)}]; ok {
		return &p.tail
	}
	return nil
}

// forget drops a letter, unless its key has a later one.
func (u *unread) forget(source replay.Source, letter *format.Letter) {
	if u.count.Load() == 0 {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if key := (heldKey{source, string(letter.Record.Key)}); u.keys[key].tail == ledger.TailOf(letter) {
		delete(u.keys, key)
		u.count.Store(int32(len(u.keys)))
	}
}

// drop forgets the letters that the ledger has, and those that a reading of the whole queue should have found.
// began is when that reading began.
func (u *unread) drop(l *ledger.Ledger, began time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.keys, func(_ heldKey, p parking) bool { return l.Has(p.id, p.tail.Content) || began.Sub(p.at) > unreadFor })
	u.count.Store(int32(len(u.keys)))
}
