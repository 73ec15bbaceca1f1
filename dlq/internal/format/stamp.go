package format

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/IBM/sarama"
)

// Stamp tells a letter from another that gets its ID, as one does after the queue's topic was truncated. Zero is unknown.
type Stamp uint32

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// StampOf returns the Stamp of a record of the queue's topic.
func StampOf(stored *sarama.ConsumerMessage) Stamp {
	sum := crc32.Checksum(binary.BigEndian.AppendUint64(nil, uint64(stored.Timestamp.UnixMilli())), castagnoli)
	sum = crc32.Update(sum, castagnoli, stored.Key)
	return Stamp(max(1, crc32.Update(sum, castagnoli, stored.Value)))
}

// Differs reports whether both stamps are known, and are not the same.
func (s Stamp) Differs(other Stamp) bool { return s != 0 && other != 0 && s != other }
