package inbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/dlq"
)

// This file decides which messages of a transaction run, and notes those.

// verdict is what becomes of a message. The zero value skips it, because it has taken effect.
type verdict struct {
	run     bool  // the message is new, and this transaction has noted it
	refusal error // the message can be neither run nor skipped safely
}

// admit returns a verdict for each note. It waits for any other transaction that has made one of the same notes.
func (t *transaction) admit(ctx context.Context, notes []note) ([]verdict, error) {
	verdicts := make([]verdict, len(notes))
	made, err := t.noteIfNew(ctx, notes)
	if err != nil {
		return nil, err
	}
	var doubted []int
	var wanted []note
	for k, n := range notes {
		switch {
		case made[n.ID]:
			verdicts[k].run = true
			delete(made, n.ID) // A later message with this ID is a duplicate within the batch.
		case !n.byKey():
			doubted, wanted = append(doubted, k), append(wanted, n, n.successor())
		}
	}

	stored, err := t.read(ctx, wanted)
	if err != nil {
		return nil, err
	}
	for _, k := range doubted {
		if verdicts[k], err = t.resolve(ctx, notes[k], stored); err != nil {
			return nil, err
		}
	}
	return verdicts, nil
}

// noteIfNew makes the notes about which there is no doubt, and returns their IDs.
func (t *transaction) noteIfNew(ctx context.Context, notes []note) (map[string]bool, error) {
	if len(notes) != 1 {
		return t.insert(ctx, t.inbox.sql.noteIfNew, firstOfEachID(notes))
	}
	n := notes[0]
	result, err := t.tx.ExecContext(ctx, t.inbox.sql.noteOneIfNew, t.group, t.handler, n.ID, n.Content, n.UUID, n.Replay, n.Block, n.Offset, n.Timestamp)
	if err != nil {
		return nil, err
	}
	made, err := result.RowsAffected()
	return map[string]bool{n.ID: made == 1}, err
}

func firstOfEachID(notes []note) []note {
	seen := make(map[string]bool, len(notes))
	return slices.DeleteFunc(slices.Clone(notes), func(n note) bool {
		repeated := seen[n.ID]
		seen[n.ID] = true
		return repeated
	})
}

// resolve decides about a message whose place has a note, or may have had one that is pruned. The notes must
// have been read before this call reads the block, since Prune may be moving one from the former to the latter.
func (t *transaction) resolve(ctx context.Context, n note, stored map[string]note) (verdict, error) {
	first, taken := stored[n.ID]
	_, succeeded := stored[n.successor().ID]
	missing := n
	switch {
	case succeeded || taken && first.Content == n.Content:
		return verdict{}, nil
	case taken && !first.Replay && !n.Replay: // Live records that differ are of different logs.
		missing = n.successor()
	case taken && first.UUID != 0 && first.UUID == n.UUID: // One of the two is edited.
		return verdict{}, nil
	case taken:
		return t.refuse(n, "another record at that place has, and without a common UUID that may be an edit of this one, or be of another log"), nil
	}

	b, err := t.block(ctx, n.Block)
	if err != nil {
		return verdict{}, err
	}
	if b.mayHave(n) {
		return t.refuse(n, "the note for that place is pruned"), nil
	}

	made, err := t.insert(ctx, t.inbox.sql.note, []note{missing})
	if err != nil || made[missing.ID] {
		return verdict{run: true}, err
	}
	// Another transaction, or an earlier message of this one, has made the note since it was read.
	if stored, err = t.read(ctx, []note{n, n.successor()}); err != nil {
		return verdict{}, err
	}
	if _, found := stored[missing.ID]; !found {
		return verdict{}, fmt.Errorf("note %q can be neither made nor read", missing.ID)
	}
	return t.resolve(ctx, n, stored)
}

// block reads each block once for a transaction. One that is not stored is empty.
func (t *transaction) block(ctx context.Context, name string) (block, error) {
	b, known := t.blocks[name]
	if known {
		return b, nil
	}
	err := b.scan(t.tx.QueryRowContext(ctx, t.inbox.sql.readBlock, t.group, t.handler, name))
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return block{}, err
	}
	if t.blocks == nil {
		t.blocks = map[string]block{}
	}
	t.blocks[name] = b
	return b, nil
}

// refuse marks the refusal as permanent, since a retry would learn nothing more.
func (t *transaction) refuse(n note, reason string) verdict {
	return verdict{refusal: dlq.Permanent(t.inbox.named(fmt.Errorf(
		"cannot tell whether record %s has taken effect: %s; if it has not, publish it again, and in either case skip or ignore this one", n.ID, reason)))}
}

// insert runs a statement that makes notes, and returns the IDs of those that it has made.
func (t *transaction) insert(ctx context.Context, statement string, notes []note) (map[string]bool, error) {
	made := make(map[string]bool, len(notes))
	return made, t.query(ctx, statement, notes, func(rows *sql.Rows) error {
		var id string
		err := rows.Scan(&id)
		made[id] = true
		return err
	})
}

// read returns, by their IDs, the stored notes that have the ID of a wanted one.
func (t *transaction) read(ctx context.Context, wanted []note) (map[string]note, error) {
	stored := map[string]note{}
	return stored, t.query(ctx, t.inbox.sql.readNotes, wanted, func(rows *sql.Rows) error {
		var n note
		err := rows.Scan(&n.ID, &n.Content, &n.UUID, &n.Replay)
		stored[n.ID] = n
		return err
	})
}

func (t *transaction) query(ctx context.Context, statement string, given []note, scan func(*sql.Rows) error) error {
	if len(given) == 0 {
		return nil
	}
	encoded, err := json.Marshal(given)
	if err != nil {
		return err
	}
	return eachRow(ctx, t.tx, scan, statement, t.group, t.handler, string(encoded))
}
