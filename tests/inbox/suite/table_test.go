package suite

import (
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/inbox"
)

// These are the tables and rows of format 1, which every later release must read. Do not change them.
// The handler "charge" of group GROUP has had the records of format1Log, and the keys of format1Keys.
var (
	format1Tables = []string{
		`CREATE TABLE kept (consumer_group $TEXT NOT NULL, handler $TEXT NOT NULL, message $TEXT NOT NULL, content_sum BIGINT NOT NULL,
			uuid_sum BIGINT NOT NULL, replay BOOLEAN NOT NULL, noted_at BIGINT NOT NULL, PRIMARY KEY (consumer_group, handler, message))`,
		`CREATE TABLE kept_handlers (consumer_group $TEXT NOT NULL, topic $TEXT NOT NULL, handler $TEXT NOT NULL, format INTEGER NOT NULL,
			PRIMARY KEY (consumer_group, topic, handler))`,
		`CREATE TABLE kept_pruned (consumer_group $TEXT NOT NULL, handler $TEXT NOT NULL, block $TEXT NOT NULL, last_offset BIGINT NOT NULL,
			last_timestamp BIGINT NOT NULL, offsets $BYTES NOT NULL, PRIMARY KEY (consumer_group, handler, block))`,
	}
	format1Notes = []string{ // without noted_at
		`'GROUP', 'charge', 'TOPIC/0@0/1767225600000', -4318249952836307112, -5597020981023004823, false`,
		`'GROUP', 'charge', 'TOPIC/0@0/1767225600000/2585338362162442392', 2585338362162442392, -6101166821009599059, false`,
		`'GROUP', 'charge', 'TOPIC/0@2/1767225600000', -9111432279219951642, 2395097360215247566, true`,
		`'GROUP', 'charge', 'TOPIC/0@3/1767225600000', -4900866399665579428, 0, false`,
		`'', 'charge', '=payment 7', 0, 0, false`,
		`'', 'charge', '#a8100ae6aa1940d0b663bb31cd466142ebbdbd5187131b92d93818987832eb89', 0, 0, false`,
	}
	format1Handlers = []string{`'GROUP', 'TOPIC', 'charge', 1`, `'', '', 'charge', 1`}
	format1Block    = `'GROUP', 'charge', 'TOPIC/0@0', 1, 1767225600000, $1` // with the one byte 2

	format1Log = []record{
		{value: "a0", uuid: "0", at: newYear}, // follows another log's record with its place and time
		{value: "a1", uuid: "1", at: newYear}, // is pruned
		{value: "a2", uuid: "2", at: newYear}, // was replayed as "a8"
		{value: "a3", at: newYear},
	}
	format1Keys = []string{"payment 7", "\xff"}
)

func (s *shop) fill(statement string) string {
	text, bytes := "TEXT", "BLOB"
	if dialect == inbox.Postgres {
		text, bytes = `TEXT COLLATE "C"`, "BYTEA"
	}
	return strings.NewReplacer("$TEXT", text, "$BYTES", bytes, "GROUP", s.group, "TOPIC", s.topic).Replace(statement)
}

func (s *shop) sendFormat1Keys(table string) {
	h := through(s.inbox(inbox.Config{Table: table, Handler: "charge", Key: byPayload}), func(msg *message.Message) error { return enter(msg.Context(), "key") })
	for _, key := range format1Keys {
		require.NoError(s.t, h(message.NewMessage("", []byte(key))))
	}
}

func TestInboxReadsFormat1(t *testing.T) {
	s := newShop(t, 1)
	for _, table := range format1Tables {
		s.exec(s.fill(table))
	}
	for _, row := range format1Notes {
		s.exec(s.fill(`INSERT INTO kept VALUES (` + row + `, 1767225600)`))
	}
	for _, row := range format1Handlers {
		s.exec(s.fill(`INSERT INTO kept_handlers VALUES (` + row + `)`))
	}
	s.exec(s.fill(`INSERT INTO kept_pruned VALUES (`+format1Block+`)`), []byte{2})

	s.box = s.inbox(inbox.Config{Table: "kept"})
	require.NoError(t, s.box.CreateTable(t.Context()))
	s.write(format1Log...)
	s.publish("a4")
	s.serve(s.queue(dlq.Config{}), book)
	s.sendFormat1Keys("kept")
	require.Equal(t, "a4", s.ledger())
	s.requireParked("a1", "is pruned")
	require.Equal(t, 4, s.prune(time.Hour))
}

func TestInboxWritesFormat1(t *testing.T) {
	s := newShop(t, 1)
	queue := s.queue(dlq.Config{})
	s.write(record{value: "a9", uuid: "9", at: newYear})
	s.serve(queue, book)
	s.recreate()
	s.write(format1Log...)
	s.serve(queue, bookBut("a2"))
	s.process(queue, dlq.ProcessOptions{Edit: editTo("a8"), Handler: through(s.box, book)})
	s.sendFormat1Keys("")
	s.exec(`UPDATE millrace_inbox SET noted_at = 0 WHERE message LIKE '%@1/%'`)
	require.Equal(t, 1, s.prune(time.Hour))

	requireRows := func(table, columns string, rows []string, args ...any) {
		require.Len(t, rows, s.number(`SELECT count(*) FROM `+table), table)
		for _, row := range rows {
			var found int
			query := s.fill(`SELECT count(*) FROM ` + table + ` WHERE (` + columns + `) = (` + row + `)`)
			require.NoError(t, s.db.QueryRowContext(t.Context(), query, args...).Scan(&found))
			require.Equal(t, 1, found, query)
		}
	}
	requireRows("millrace_inbox", "consumer_group, handler, message, content_sum, uuid_sum, replay", format1Notes)
	requireRows("millrace_inbox_handlers", "consumer_group, topic, handler, format", format1Handlers)
	requireRows("millrace_inbox_pruned", "consumer_group, handler, block, last_offset, last_timestamp, offsets", []string{format1Block}, []byte{2})
	require.InDelta(t, time.Now().Unix(), s.number(`SELECT min(noted_at) FROM millrace_inbox`), time.Hour.Seconds())
}

func TestLaterFormatIsRefused(t *testing.T) {
	s := newShop(t, 1)
	s.exec(`INSERT INTO millrace_inbox_handlers VALUES ('another group', 'orders', 'charge', 2)`)
	s.publish("a1")
	_, pruning := s.box.Prune(t.Context(), day)
	for _, err := range []error{s.box.CreateTable(t.Context()), pruning, s.firstError(through(s.box, book))} {
		require.ErrorContains(t, err, "format 2")
	}
	require.Empty(t, s.ledger())
}

func TestTablesAreCreatedSideBySideAndUnderAnyName(t *testing.T) {
	s := newShop(t, 1)
	schema := "main"
	if dialect == inbox.Postgres {
		schema = s.texts(`SELECT current_schema()`)[0]
	}
	s.publish("a1")
	for _, table := range []string{"order", schema + "." + strings.Repeat("x", 54)} {
		box := s.inbox(inbox.Config{Table: table})
		var starts errgroup.Group
		for range 8 {
			starts.Go(func() error { return box.CreateTable(t.Context()) })
		}
		require.NoError(t, starts.Wait())
		s.consume(plain, book, box.Middleware)
	}
	require.Equal(t, "a1 a1", s.ledger())
	require.ErrorContains(t, s.inbox(inbox.Config{Table: "ledger"}).CreateTable(t.Context()), "is not an inbox's")
}

func TestBadSettingsAreNamed(t *testing.T) {
	s := newShop(t, 1)
	for config, cause := range map[*inbox.Config]string{
		{}:                 "invalid Dialect",
		{Dialect: "mysql"}: "invalid Dialect",
		{Dialect: dialect, Table: `x"; DROP TABLE y`}:      "invalid Table",
		{Dialect: dialect, Table: "Inbox"}:                 "invalid Table",
		{Dialect: dialect, Table: "a.b.c"}:                 "invalid Table",
		{Dialect: dialect, Table: strings.Repeat("x", 55)}: "invalid Table",
		{Dialect: dialect, Handler: "\x00"}:                "invalid Handler",
	} {
		_, err := inbox.New(s.db, *config)
		require.ErrorContains(t, err, cause)
	}
	_, err := inbox.New(nil, inbox.Config{Dialect: dialect})
	require.ErrorContains(t, err, "database is nil")
	_, err = s.box.Prune(t.Context(), time.Minute)
	require.ErrorContains(t, err, "at least 1h")
}
