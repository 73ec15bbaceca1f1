package inbox

import "database/sql"

// blockSize is how many offsets a block covers. Its bits then fit in a row without being stored apart.
const blockSize = 8192

// block is what remains of the pruned notes of blockSize offsets of one partition.
type block struct {
	lastOffset, lastTimestamp int64  // the highest of each among the notes
	offsets                   []byte // a bit for each offset, lowest bit first; zeros at its end may be missing
}

func (b *block) scan(row *sql.Row) error {
	return row.Scan(&b.lastOffset, &b.lastTimestamp, &b.offsets)
}

func bitOf(offset int64) (index int, mask byte) {
	return int(offset % blockSize / 8), 1 << (offset % 8)
}

func (b *block) add(p place) {
	b.lastOffset, b.lastTimestamp = max(b.lastOffset, p.offset), max(b.lastTimestamp, p.timestamp)
	index, mask := bitOf(p.offset)
	b.offsets = append(b.offsets, make([]byte, max(0, index+1-len(b.offsets)))...)
	b.offsets[index] |= mask
}

// mayHave reports whether n may be one of the pruned notes. A record that is newer than all of them is of another log.
func (b *block) mayHave(n note) bool {
	index, mask := bitOf(n.Offset)
	return n.Timestamp <= b.lastTimestamp && index < len(b.offsets) && b.offsets[index]&mask != 0
}
