package dlq

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/tasks"
)

// countFor is how long a count of the pending entries is trusted. Other processes park too.
const countFor = time.Second

// capacity keeps the queue within MaxPending.
type capacity struct {
	limit   int
	count   func(ctx context.Context, enough int) (int, error)
	writing atomic.Int64 // counts the letters that have room and are still being written

	lock      tasks.Lock // guards the fields below
	room      int        // how many more letters fit, by the last count
	countedAt time.Time  // when the last count began
}

func newCapacity(limit int, count func(context.Context, int) (int, error)) *capacity {
	return &capacity{limit: limit, count: count, lock: tasks.NewLock()}
}

// reserve takes room for one letter. If it returns nil, finish must follow the write.
func (c *capacity) reserve(ctx context.Context) error {
	arrived := time.Now()
	if err := c.lock.Lock(ctx); err != nil {
		return err
	}
	defer c.lock.Unlock()

	if c.countedAt.Before(arrived) && (c.room <= 0 || time.Since(c.countedAt) > countFor) {
		// The writes are read before the count, so a write that ends meanwhile is counted, though perhaps twice.
		began, writing := time.Now(), int(c.writing.Load())
		pending, err := c.count(ctx, c.limit-writing)
		if err != nil {
			return err
		}
		c.room, c.countedAt = c.limit-pending-writing, began
	}
	if c.room <= 0 {
		return fmt.Errorf("it holds MaxPending (%d) entries; process or ignore some", c.limit)
	}
	c.room--
	c.writing.Add(1)
	return nil
}

func (c *capacity) finish() { c.writing.Add(-1) }
