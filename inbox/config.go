package inbox

import (
	"cmp"
	"fmt"
	"regexp"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Dialect says which SQL a database speaks.
type Dialect string

// The dialects.
const (
	Postgres Dialect = "postgres"
	SQLite   Dialect = "sqlite" // 3.38 or later
)

// Config configures an Inbox. Dialect is required.
type Config struct {
	// Dialect is Postgres or SQLite.
	Dialect Dialect

	// Table holds the notes, and may be "schema.name". Two small tables have the same
	// name with "_handlers" and "_pruned" after it. Empty means "millrace_inbox".
	Table string

	// Key names a message, so that it takes effect once though it was published twice. Messages of one group and handler
	// that have the same key are the same, in any topic. An error or an empty key fails the message. Key runs concurrently.
	//
	// Nil means that a message is known by its place in the log, which needs a Millrace subscriber.
	Key func(*message.Message) (string, error)

	// Handler is the name under which messages are noted. Notes under one name do not count for another. Empty means the
	// Router's name for the handler, which is empty under Consume. Set it to keep the notes of a handler that is renamed,
	// and to keep apart two calls of Consume in one group whose messages may have the same Key.
	Handler string
}

func (c *Config) setDefaults() { c.Table = cmp.Or(c.Table, "millrace_inbox") }

// tableName leaves room for the longest suffix within PostgreSQL's 63 bytes. It has no capitals, since
// PostgreSQL would then tell the quoted name from the one that a person types.
var tableName = regexp.MustCompile(`^([a-z_][a-z0-9_]{0,62}\.)?[a-z_][a-z0-9_]{0,53}$`)

func (c *Config) validate() error {
	switch {
	case c.Dialect != Postgres && c.Dialect != SQLite:
		return fmt.Errorf("invalid Dialect %q: use inbox.Postgres or inbox.SQLite", c.Dialect)
	case !tableName.MatchString(c.Table):
		return fmt.Errorf("invalid Table %q: a name has up to 54 lowercase letters, digits and '_', begins with no digit, and may follow a schema and a '.'", c.Table)
	case !isText(c.Handler):
		return fmt.Errorf("invalid Handler %q: it must be UTF-8 with no NUL", c.Handler)
	}
	return nil
}
