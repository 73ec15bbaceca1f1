package inbox

import (
	"context"
	"database/sql"
	"fmt"
)

// format is the version of the tables that this release writes, and the newest that it reads.
const format = 1

// CreateTable creates the Inbox's three tables where they are missing, and fails if one that exists is not an inbox's.
// Every process may call it at each start, also at the same time.
func (i *Inbox) CreateTable(ctx context.Context) error {
	err := i.inTransaction(ctx, func(tx *sql.Tx) error {
		for _, statement := range i.sql.create {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		for _, statement := range i.sql.probe {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return fmt.Errorf("a table of that name exists, and is not an inbox's: %w", err)
			}
		}
		return i.checkFormat(ctx, tx)
	})
	if err != nil {
		return fmt.Errorf("cannot create inbox %s: %w", i.config.Table, err)
	}
	return nil
}

// checkFormat refuses tables that a later release has written to in a way that this one would misread.
func (i *Inbox) checkFormat(ctx context.Context, tx *sql.Tx) error {
	var newest int
	if err := tx.QueryRowContext(ctx, i.sql.newestFormat).Scan(&newest); err != nil {
		return err
	}
	if newest > format {
		return fmt.Errorf("its tables have format %d, and this release reads up to %d; upgrade Millrace", newest, format)
	}
	return nil
}
