package inbox

import "strings"

// statements is all the SQL of an Inbox. Nothing but the table's checked name is ever written into it.
//
// Notes travel as one JSON array, so that a batch of any size needs one prepared statement and no driver's array type.
type statements struct {
	create, probe []string

	newestFormat, register, handlersOf string
	noteIfNew, noteOneIfNew            string
	note, readNotes                    string
	deleteOld                          string
	readBlock, lockBlock, writeBlock   string
}

// dialects gives the words that differ, in pairs for a strings.Replacer.
var dialects = map[Dialect][]string{
	Postgres: {
		"{text}", `TEXT COLLATE "C"`, "{bytes}", "BYTEA", "{clustered}", "",
		"{now}", "date_part('epoch', now())::bigint",
		// Two processes that create a table at once would collide in the catalogue, IF NOT EXISTS or not.
		"{take turns}", "SELECT pg_advisory_xact_lock(hashtext('millrace inbox'))",
		"{given}", `json_to_recordset($3::text::json)
			AS given(id TEXT COLLATE "C", content BIGINT, uuid BIGINT, replay BOOLEAN, block TEXT, place BIGINT, stamp BIGINT)`,
	},
	SQLite: {
		"{text}", "TEXT", "{bytes}", "BLOB", "{clustered}", " WITHOUT ROWID",
		"{now}", "unixepoch()",
		"{take turns}", "SELECT 1",
		"{given}", `(SELECT value->>'id' AS id, value->>'content' AS content, value->>'uuid' AS uuid, value->>'replay' AS replay,
			value->>'block' AS block, value->>'place' AS place, value->>'stamp' AS stamp FROM json_each(?3)) AS given`,
		"$", "?", // SQLite numbers a $1 by where it first stands, and a ?1 by its digit.
	},
}

// The parts of the statements that note messages.
const (
	insertFrom = `INSERT INTO {notes} (consumer_group, handler, message, content_sum, uuid_sum, replay, noted_at)
		SELECT CAST($1 AS TEXT), CAST($2 AS TEXT), id, content, uuid, replay, {now} FROM `

	// oneGiven stands for {given} where there is one note, and saves the database the JSON.
	oneGiven = `(SELECT CAST($3 AS TEXT) AS id, CAST($4 AS BIGINT) AS content, CAST($5 AS BIGINT) AS uuid, CAST($6 AS BOOLEAN) AS replay,
		CAST($7 AS TEXT) AS block, CAST($8 AS BIGINT) AS place, CAST($9 AS BIGINT) AS stamp) AS given`

	// ifNew leaves out the messages that are noted or may be pruned. Prune moves a note into its block in one transaction, so a statement's snapshot
	// shows the one or the other. ON CONFLICT alone would not do, since it looks at the present. NOT EXISTS could be planned as a join that reads all notes.
	ifNew = ` WHERE (SELECT 1 FROM {notes} AS n WHERE n.consumer_group = $1 AND n.handler = $2 AND n.message = given.id) IS NULL
		AND (SELECT 1 FROM {pruned} AS p WHERE p.consumer_group = $1 AND p.handler = $2 AND p.block = given.block
			AND p.last_offset >= given.place AND p.last_timestamp >= given.stamp) IS NULL`

	// inOrder makes all transactions lock their notes in one order, so that overlapping batches cannot deadlock.
	inOrder = ` ORDER BY id ON CONFLICT DO NOTHING RETURNING message`
)

func newStatements(dialect Dialect, table string) statements {
	quoted := func(suffix string) string { return `"` + strings.ReplaceAll(table+suffix, ".", `"."`) + `"` }
	names := []string{"{notes}", quoted(""), "{handlers}", quoted("_handlers"), "{pruned}", quoted("_pruned")}
	fill := strings.NewReplacer(append(names, dialects[dialect]...)...).Replace

	return statements{
		create: []string{
			fill(`{take turns}`),
			fill(`CREATE TABLE IF NOT EXISTS {notes} (
				consumer_group {text} NOT NULL, handler {text} NOT NULL, message {text} NOT NULL,
				content_sum BIGINT NOT NULL, uuid_sum BIGINT NOT NULL, replay BOOLEAN NOT NULL, noted_at BIGINT NOT NULL,
				PRIMARY KEY (consumer_group, handler, message)){clustered}`),
			fill(`CREATE TABLE IF NOT EXISTS {handlers} (
				consumer_group {text} NOT NULL, topic {text} NOT NULL, handler {text} NOT NULL, format INTEGER NOT NULL,
				PRIMARY KEY (consumer_group, topic, handler))`),
			fill(`CREATE TABLE IF NOT EXISTS {pruned} (
				consumer_group {text} NOT NULL, handler {text} NOT NULL, block {text} NOT NULL,
				last_offset BIGINT NOT NULL, last_timestamp BIGINT NOT NULL, offsets {bytes} NOT NULL,
				PRIMARY KEY (consumer_group, handler, block))`),
		},
		probe: []string{
			fill(`SELECT consumer_group, handler, message, content_sum, uuid_sum, replay, noted_at FROM {notes} LIMIT 0`),
			fill(`SELECT consumer_group, topic, handler, format FROM {handlers} LIMIT 0`),
			fill(`SELECT consumer_group, handler, block, last_offset, last_timestamp, offsets FROM {pruned} LIMIT 0`),
		},

		newestFormat: fill(`SELECT coalesce(max(format), 0) FROM {handlers}`),
		register:     fill(`INSERT INTO {handlers} (consumer_group, topic, handler, format) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`),
		handlersOf:   fill(`SELECT handler FROM {handlers} WHERE consumer_group = $1 AND topic = $2 ORDER BY handler`),

		noteIfNew:    fill(insertFrom + `{given}` + ifNew + inOrder),
		noteOneIfNew: fill(insertFrom + oneGiven + ifNew + ` ON CONFLICT DO NOTHING`),
		note:         fill(insertFrom + `{given}` + inOrder),
		readNotes: fill(`SELECT message, content_sum, uuid_sum, n.replay FROM {given} CROSS JOIN {notes} AS n
			WHERE n.consumer_group = $1 AND n.handler = $2 AND n.message = given.id`),

		deleteOld: fill(`DELETE FROM {notes} WHERE (consumer_group, handler, message) IN (
				SELECT consumer_group, handler, message FROM {notes}
				WHERE (consumer_group, handler, message) > ($1, $2, $3) AND noted_at < {now} - $4 AND substr(message, 1, 1) NOT IN ('=', '#')
				ORDER BY consumer_group, handler, message LIMIT $5)
			RETURNING consumer_group, handler, message`),

		readBlock: fill(`SELECT last_offset, last_timestamp, offsets FROM {pruned} WHERE consumer_group = $1 AND handler = $2 AND block = $3`),
		lockBlock: fill(`INSERT INTO {pruned} AS p (consumer_group, handler, block, last_offset, last_timestamp, offsets) VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (consumer_group, handler, block) DO UPDATE SET last_offset = p.last_offset RETURNING last_offset, last_timestamp, offsets`),
		writeBlock: fill(`UPDATE {pruned} SET last_offset = $4, last_timestamp = $5, offsets = $6 WHERE consumer_group = $1 AND handler = $2 AND block = $3`),
	}
}
