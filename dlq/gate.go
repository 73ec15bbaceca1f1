package dlq

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/dlq/internal/life"
)

// countFor is how long a count of the pending entries is trusted. Other processes park too.
const countFor = time.Second

// gate keeps the queue within MaxPending.
type gate struct {
	limit   int
	count   func(ctx context.Context, enough int) (int, error)
	writing atomic.Int64

	lock      life.Lock
	room      int
	countedAt time.Time // when the last count began
}

func newGate(limit int, count func(context.Context, int) (int, error)) *gate {
	return &gate{limit: limit, count: count, lock: life.NewLock()}
}

// enter takes room for one letter. If it returns nil, leave must follow the write.
func (g *gate) enter(ctx context.Context) error {
	arrived := time.Now()
	if err := g.lock.Lock(ctx); err != nil {
		return err
	}
	defer g.lock.Unlock()

	if g.countedAt.Before(arrived) && (g.room <= 0 || time.Since(g.countedAt) > countFor) {
		began, writing := time.Now(), int(g.writing.Load()) // first: a write that ends meanwhile is counted, perhaps twice
		pending, err := g.count(ctx, g.limit-writing)
		if err != nil {
			return err
		}
		g.room, g.countedAt = g.limit-pending-writing, began
	}
	if g.room <= 0 {
		return fmt.Errorf("it holds MaxPending (%d) entries; process or ignore some", g.limit)
	}
	g.room--
	g.writing.Add(1)
	return nil
}

func (g *gate) leave() { g.writing.Add(-1) }
