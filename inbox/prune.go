package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// youngestPruned keeps a note for longer than any transaction is open. A statement would miss
	// a note that was both committed and pruned between its snapshot and its insertion.
	youngestPruned = time.Hour
	// pruneChunk is how many notes one transaction prunes, so that no handler waits long for it.
	pruneChunk = 2000
)

// Prune shrinks the notes that were made more than olderThan ago, by the database's clock, to one bit each, and returns how many
// those were. It covers every group and handler in the table, and may run beside them and beside other calls of Prune.
//
// A pruned message never runs again, and is not skipped either, since a bit cannot tell it from another log's record. If a rewind brings it back,
// it fails with a dlq.Permanent error. So olderThan is how far back a group can be rewound. A dead letter that never took effect has no bit, and
// can be replayed at any age. Notes by Config.Key are kept, since a key may come again in any new record.
//
// olderThan must be at least an hour, and twice as long as any handler's transaction stays open. Beside an error, the count is of what is known to be pruned.
func (i *Inbox) Prune(ctx context.Context, olderThan time.Duration) (int, error) {
	if olderThan < youngestPruned {
		return 0, fmt.Errorf("cannot prune inbox %s: olderThan is %v, and must be at least %v", i.config.Table, olderThan, youngestPruned)
	}
	if err := i.inTransaction(ctx, func(tx *sql.Tx) error { return i.checkFormat(ctx, tx) }); err != nil {
		return 0, fmt.Errorf("cannot prune inbox %s: %w", i.config.Table, err)
	}
	for total, after := 0, (rowKey{}); ; {
		var pruned []rowKey
		err := i.inTransaction(ctx, func(tx *sql.Tx) (err error) {
			pruned, err = i.pruneAfter(ctx, tx, after, olderThan)
			return err
		})
		if err != nil {
			return total, fmt.Errorf("cannot prune inbox %s: %w", i.config.Table, err)
		}
		if len(pruned) == 0 {
			return total, nil
		}
		total, after = total+len(pruned), slices.MaxFunc(pruned, rowKey.compare)
	}
}

// rowKey is the primary key of a note or of a block.
type rowKey struct {
	scope
	name string
}

// compare orders keys as the tables do.
func (k rowKey) compare(other rowKey) int {
	return cmp.Or(cmp.Compare(k.group, other.group), cmp.Compare(k.handler, other.handler), cmp.Compare(k.name, other.name))
}

// pruneAfter moves the next pruneChunk old notes into their blocks, and returns their keys.
func (i *Inbox) pruneAfter(ctx context.Context, tx *sql.Tx, after rowKey, olderThan time.Duration) (pruned []rowKey, err error) {
	byBlock := map[rowKey][]place{}
	err = eachRow(ctx, tx, func(rows *sql.Rows) error {
		var key rowKey
		if err := rows.Scan(&key.group, &key.handler, &key.name); err != nil {
			return err
		}
		p, err := parsePlace(key.name)
		if err != nil {
			return err
		}
		pruned = append(pruned, key)
		key.name = p.block()
		byBlock[key] = append(byBlock[key], p)
		return nil
	}, i.sql.deleteOld, after.group, after.handler, after.name, int64(olderThan/time.Second), pruneChunk)
	if err != nil {
		return nil, err
	}
	for _, key := range slices.SortedFunc(maps.Keys(byBlock), rowKey.compare) { // All calls lock blocks in one order.
		if err := i.addToBlock(ctx, tx, key, byBlock[key]); err != nil {
			return nil, err
		}
	}
	return pruned, nil
}

func (i *Inbox) addToBlock(ctx context.Context, tx *sql.Tx, key rowKey, places []place) error {
	var b block
	const none = -1
	if err := b.scan(tx.QueryRowContext(ctx, i.sql.lockBlock, key.group, key.handler, key.name, none, none, []byte{0})); err != nil {
		return err
	}
	for _, p := range places {
		b.add(p)
	}
	_, err := tx.ExecContext(ctx, i.sql.writeBlock, key.group, key.handler, key.name, b.lastOffset, b.lastTimestamp, b.offsets)
	return err
}
