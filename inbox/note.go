package inbox

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/deliver"
)

// longestPlainKey keeps a note well within what an index can hold. A longer key is stored as its hash.
const longestPlainKey = 200

// note is what an Inbox stores of a message. The statements read it as JSON.
type note struct {
	ID string `json:"id"`

	// The other fields are zero in a note by key.
	Content int64 `json:"content"` // a sum of the record's key, UUID and value
	UUID    int64 `json:"uuid"`    // a sum of its UUID, or 0 if it has none
	Replay  bool  `json:"replay"`  // it came as a dead letter, so an operator may have edited its content

	// These are parts of the ID, for a look at what is pruned.
	Block     string `json:"block"`
	Offset    int64  `json:"place"`
	Timestamp int64  `json:"stamp"`
}

func (n note) byKey() bool { return n.Block == "" }

// deliveryOf returns the delivery that msg is, or is a copy of; or nil. The context alone does not tell,
// since a message that is derived from another, or is passed on through an in-memory Pub/Sub, may have that one's.
func deliveryOf(msg *message.Message) *deliver.Context {
	delivery := deliver.ContextOf(msg.Context())
	if delivery == nil || delivery.Message == nil || delivery.Message != msg && delivery.Message.UUID != msg.UUID {
		return nil
	}
	return delivery
}

// noteOf returns the note of a message. delivery is nil for another subscriber's.
func (i *Inbox) noteOf(msg *message.Message, delivery *deliver.Context) (note, error) {
	if i.config.Key != nil {
		key, err := i.config.Key(msg)
		if err != nil {
			return note{}, fmt.Errorf("its Config.Key has failed: %w", err)
		}
		return noteByKey(key)
	}
	if delivery == nil {
		return note{}, errors.New("the message has no place in a log, since it is not as a Millrace subscriber has delivered it; set Config.Key")
	}
	record, replay := delivery.Record, delivery.Replay != nil
	if replay && (record.Offset < 0 || record.Partition < 0 || check.Topic(record.Topic) != nil) {
		return note{}, errors.New("the dead letter does not tell its place in a log; set Config.Key")
	}
	return noteByPlace(record, replay), nil
}

// noteByKey begins the ID with a character that no topic's name has.
func noteByKey(key string) (note, error) {
	switch {
	case key == "":
		return note{}, errors.New("its Config.Key has returned an empty key")
	case len(key) > longestPlainKey || !isText(key):
		return note{ID: fmt.Sprintf("#%x", sha256.Sum256([]byte(key)))}, nil
	}
	return note{ID: "=" + key}, nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// noteByPlace puts into the ID only what a dead letter keeps through an edit. The timestamp tells most records of a recreated
// topic or a truncated log from the old ones, and Content tells the rest. Content leaves out the other headers, since tracers change them.
func noteByPlace(record *sarama.ConsumerMessage, replay bool) note {
	p := place{partition: record.Topic + "/" + strconv.Itoa(int(record.Partition)), offset: record.Offset, timestamp: -1}
	if !record.Timestamp.IsZero() {
		p.timestamp = record.Timestamp.UnixMilli()
	}
	var uuid []byte
	for _, header := range record.Headers {
		if header != nil && string(header.Key) == kafka.UUIDHeaderKey {
			uuid = header.Value
		}
	}
	n := note{ID: p.id(), Content: sum(record.Key, uuid, record.Value), Replay: replay, Block: p.block(), Offset: p.offset, Timestamp: p.timestamp}
	if len(uuid) > 0 {
		n.UUID = sum(uuid)
	}
	return n
}

// successor returns the note that n gets if another record has its ID.
func (n note) successor() note {
	n.ID += "/" + strconv.FormatInt(n.Content, 10)
	return n
}

// sum returns the first 8 bytes of the SHA-256 of the parts, each after its length in 4 bytes. All numbers are big-endian.
func sum(parts ...[]byte) int64 {
	var buffer [sha256.Size]byte
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(binary.BigEndian.AppendUint32(buffer[:0], uint32(len(part))))
		hash.Write(part)
	}
	return int64(binary.BigEndian.Uint64(hash.Sum(buffer[:0])))
}

// place is where a record is, and when it was made.
type place struct {
	partition string // "orders/3"
	offset    int64
	timestamp int64 // in Unix milliseconds, or -1
}

// id returns, for example, "orders/3@41/1767225600000".
func (p place) id() string {
	return p.partition + "@" + strconv.FormatInt(p.offset, 10) + "/" + strconv.FormatInt(p.timestamp, 10)
}

// block names the block of the place's offset by its first offset, as in "orders/3@8192".
func (p place) block() string {
	return p.partition + "@" + strconv.FormatInt(p.offset-p.offset%blockSize, 10)
}

// parsePlace reads the ID of a note by place, or of its successor.
func parsePlace(id string) (p place, err error) {
	partition, numbers, _ := strings.Cut(id, "@")
	if _, err := fmt.Sscanf(numbers, "%d/%d", &p.offset, &p.timestamp); err != nil || p.offset < 0 {
		return place{}, fmt.Errorf("note %q is damaged: it names neither a key nor a place", id)
	}
	p.partition = partition
	return p, nil
}
