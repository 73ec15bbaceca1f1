//go:build postgres

package suite

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"hash/crc32"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
)

// noting notes one partition's messages in a transaction, and returns those that are new.
type noting func(context.Context, *sql.Tx, []*message.Message) ([]*message.Message, error)

// byHand is what a program without package inbox would do.
func byHand(db *sql.DB, note noting, work effect) millrace.BatchHandlerFunc {
	return func(ctx context.Context, msgs []*message.Message) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		fresh, err := note(ctx, tx, msgs)
		if err == nil {
			err = work(ctx, tx, fresh)
		}
		if err != nil {
			return err
		}
		return tx.Commit()
	}
}

// leastSQL only inserts each message's place. It would take a recreated topic for the old one, and cannot be pruned safely.
func leastSQL(ctx context.Context, tx *sql.Tx, msgs []*message.Message) ([]*message.Message, error) {
	first, _ := millrace.MessageInfoFromCtx(msgs[0].Context())
	if len(msgs) == 1 {
		return ifInserted(ctx, tx, msgs, `INSERT INTO seen VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`, first.Group, first.Topic, first.Partition, first.Offset)
	}
	offsets, byOffset := make([]int64, len(msgs)), make(map[int64]*message.Message, len(msgs))
	for i, msg := range msgs {
		offsets[i], _ = millrace.MessagePartitionOffsetFromCtx(msg.Context())
		byOffset[offsets[i]] = msg
	}
	return thoseReturned(ctx, tx, byOffset, `INSERT INTO seen SELECT $1, $2, $3, unnest($4::bigint[]) ON CONFLICT DO NOTHING RETURNING place`,
		first.Group, first.Topic, first.Partition, offsets)
}

// sameSQL sends the statements that the inbox does for new messages.
func sameSQL(ctx context.Context, tx *sql.Tx, msgs []*message.Message) ([]*message.Message, error) {
	const (
		insert = `INSERT INTO millrace_inbox SELECT $1::text, '', id, content, uuid, replay, date_part('epoch', now())::bigint FROM `
		ifNew  = ` WHERE (SELECT 1 FROM millrace_inbox WHERE consumer_group = $1 AND handler = '' AND message = id) IS NULL
			AND (SELECT 1 FROM millrace_inbox_pruned AS p WHERE consumer_group = $1 AND handler = '' AND p.block = given.block
				AND last_offset >= place AND last_timestamp >= stamp) IS NULL `
		one = `(VALUES ($2::text, $3::bigint, $4::bigint, $5::boolean, $6::text, $7::bigint, $8::bigint)) AS given(id, content, uuid, replay, block, place, stamp)`
		all = `json_to_recordset($2::text::json) AS given(id TEXT COLLATE "C", content BIGINT, uuid BIGINT, replay BOOLEAN, block TEXT, place BIGINT, stamp BIGINT)`
	)
	type note struct {
		ID      string `json:"id"`
		Content uint32 `json:"content"`
		UUID    uint32 `json:"uuid"`
		Replay  bool   `json:"replay"`
		Block   string `json:"block"`
		Place   int64  `json:"place"`
		Stamp   int64  `json:"stamp"`
	}
	first, _ := millrace.MessageInfoFromCtx(msgs[0].Context())
	notes, byID := make([]note, len(msgs)), make(map[string]*message.Message, len(msgs))
	for i, msg := range msgs {
		r, _ := millrace.MessageRecordFromCtx(msg.Context())
		notes[i] = note{
			ID: fmt.Sprintf("%s/%d@%d/%d", r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli()), Content: crc32.ChecksumIEEE(r.Value), UUID: crc32.ChecksumIEEE([]byte(msg.UUID)),
			Block: fmt.Sprintf("%s/%d@%d", r.Topic, r.Partition, r.Offset/8192*8192), Place: r.Offset, Stamp: r.Timestamp.UnixMilli(),
		}
		byID[notes[i].ID] = msg
	}
	if n := notes[0]; len(msgs) == 1 {
		return ifInserted(ctx, tx, msgs, insert+one+ifNew+`ON CONFLICT DO NOTHING`, first.Group, n.ID, n.Content, n.UUID, n.Replay, n.Block, n.Place, n.Stamp)
	}
	encoded, err := json.Marshal(notes)
	if err != nil {
		return nil, err
	}
	return thoseReturned(ctx, tx, byID, insert+all+ifNew+`ORDER BY id ON CONFLICT DO NOTHING RETURNING message`, first.Group, string(encoded))
}

func ifInserted(ctx context.Context, tx *sql.Tx, one []*message.Message, statement string, args ...any) ([]*message.Message, error) {
	result, err := tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	n, err := result.RowsAffected()
	return one[:n], err
}

func thoseReturned[K comparable](ctx context.Context, tx *sql.Tx, msgs map[K]*message.Message, statement string, args ...any) (fresh []*message.Message, err error) {
	rows, err := tx.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var key K
		if err := rows.Scan(&key); err != nil {
			return nil, err
		}
		fresh = append(fresh, msgs[key])
	}
	return fresh, rows.Err()
}
