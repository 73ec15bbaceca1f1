package commit

import (
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"math"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/offsets"
)

// A commit's metadata is "millrace/1" and then fields of the form ";name=value".
// Readers ignore fields that they do not know, and metadata of any other form.
const (
	metadataFormat = "millrace/1"
	// partitionsField is how many partitions the topic had when the group began at
	// "newest". Any other came later, and starts at its beginning whoever claims it.
	partitionsField = "partitions="
	// acksField is "<base>:<runs>:<checksum>": what is finished beyond the committed offset.
	acksField = "acks="
	// topicField is "<id>:<cluster>": which topic of its name the offsets belong to.
	topicField = "topic="
	// epochField is "<epoch>:<from>:<to>": the leader epoch of the highest offsets that are finished. The commit's
	// own leader epoch will not do: it says nothing of the acks, and sarama repeats it unchanged with later offsets.
	epochField = "epoch="
	// patternField is "<checksum>:<milliseconds>": the pattern of a subscription that starts at "newest", and when
	// the group began to read it. A topic that matches and has no commit came later, and starts at its beginning.
	patternField = "pattern="
	// requestField is the id of the last skip or rewind that has changed the partition's commit. Every later commit repeats it.
	// It has no room of its own in metadataFrame: that allows for offsets of 19 digits, and with those of 14 there is enough to spare.
	requestField = "request="

	// metadataLimit is the brokers' default for offset.metadata.max.bytes.
	metadataLimit = 4096
	// metadataFrame is the most that all but the runs and patternField can take.
	metadataFrame = 170
	// acksFrame is the most that acksField takes without its runs.
	acksFrame = 35
	// patternFrame is the most that patternField takes.
	patternFrame = 32
	// acksBudget is the bits that the runs may take, at 6 to a character.
	acksBudget = (metadataLimit - metadataFrame) * 3 / 4 * 8
)

// UnknownCount is a Beginning's Partitions if the group did not begin at "newest", or the count is not known.
const UnknownCount = math.MaxInt32

// Beginning is what a commit says of how a group began at "newest". It tells which partitions and topics came later.
type Beginning struct {
	Partitions int32   // Partitions is how many the topic had then, or UnknownCount.
	Pattern    Pattern // Pattern is zero unless the subscription has one.
}

// Pattern names a subscription's pattern, and says when the group began to read it.
type Pattern struct {
	Checksum uint32
	Since    int64 // Since is in Unix milliseconds.
}

// AcksBudget returns how many bits a commit with this Beginning has for what is finished beyond its offset.
func (b Beginning) AcksBudget() int {
	if b.Pattern == (Pattern{}) {
		return acksBudget
	}
	return acksBudget - patternFrame*6
}

var runsEncoding = base64.RawURLEncoding.Strict()

// encodeMetadata drops the highest acks until it fits in limit bytes, and then the other fields.
func encodeMetadata(c Commit, limit int) string {
	var fields []string
	if c.Request != "" {
		fields = append(fields, requestField+c.Request)
	}
	began := c.Began
	if began.Partitions != UnknownCount {
		fields = append(fields, partitionsField+strconv.Itoa(int(began.Partitions)))
	}
	if p := began.Pattern; p != (Pattern{}) {
		fields = append(fields, fmt.Sprintf("%s%08x:%d", patternField, p.Checksum, p.Since))
	}
	if topic := c.Log.Topic; topic.ID != "" {
		fields = append(fields, fmt.Sprintf("%s%s:%08x", topicField, topic.ID, topic.Cluster))
	}
	if e := c.Log.Below(c.End()).Last(); e.To > 0 {
		fields = append(fields, fmt.Sprintf("%s%d:%d:%d", epochField, e.Number, e.From, e.To))
	}
	join := func() string { return metadataFormat + ";" + strings.Join(fields, ";") }
	if runs := offsets.Pack(c.Offset, c.Acks, min(acksBudget/8, (limit-len(join())-acksFrame)*3/4)); len(runs) > 0 {
		fields = append(fields, acksField+sealRuns(c.Offset, runs))
	}
	for ; len(fields) > 0; fields = fields[:len(fields)-1] {
		if metadata := join(); len(metadata) <= limit {
			return metadata
		}
	}
	return ""
}

// sealRuns adds a checksum, since damaged runs would still decode, and skip records.
func sealRuns(base int64, runs []byte) string {
	text := strconv.FormatInt(base, 10) + ":" + runsEncoding.EncodeToString(runs)
	return fmt.Sprintf("%s:%08x", text, crc32.ChecksumIEEE([]byte(text)))
}

// decodeMetadata leaves out whatever is foreign, damaged or for another offset.
func decodeMetadata(offset int64, metadata string) (c Commit) {
	c.Began.Partitions, c.Offset = UnknownCount, offset
	fields, ok := strings.CutPrefix(metadata, metadataFormat+";")
	if !ok || len(metadata) > metadataLimit {
		return c
	}
	var epoch offsets.Epoch
	for field := range strings.SplitSeq(fields, ";") {
		switch name, value, _ := strings.Cut(field, "="); name + "=" {
		case partitionsField:
			if n, err := strconv.ParseUint(value, 10, 31); err == nil {
				c.Began.Partitions = int32(n)
			}
		case patternField:
			c.Began.Pattern = decodePattern(value)
		case requestField:
			c.Request = value
		case acksField:
			c.Acks = decodeAcks(offset, value)
		case topicField:
			c.Log.Topic = decodeTopic(value)
		case epochField:
			epoch = decodeEpoch(value)
		}
	}
	c.Log = c.Log.With(epoch).Below(c.End())
	return c
}

func decodePattern(value string) Pattern {
	hex, decimal, _ := strings.Cut(value, ":")
	checksum, hexErr := strconv.ParseUint(hex, 16, 32)
	since, err := strconv.ParseUint(decimal, 10, 43)
	if hexErr != nil || err != nil {
		return Pattern{}
	}
	return Pattern{Checksum: uint32(checksum), Since: int64(since)}
}

func decodeTopic(value string) offsets.Topic {
	const idLength = 22
	id, text, _ := strings.Cut(value, ":")
	cluster, err := strconv.ParseUint(text, 16, 32)
	if err != nil || len(id) != idLength {
		return offsets.Topic{}
	}
	return offsets.Topic{ID: id, Cluster: uint32(cluster)}
}

func decodeEpoch(value string) (e offsets.Epoch) {
	if _, err := fmt.Sscanf(value, "%d:%d:%d", &e.Number, &e.From, &e.To); err != nil || e.From < 0 || e.From > e.To {
		return offsets.Epoch{}
	}
	return e
}

func decodeAcks(offset int64, value string) []offsets.Range {
	_, rest, _ := strings.Cut(value, ":")
	text, _, _ := strings.Cut(rest, ":")
	runs, err := runsEncoding.DecodeString(text)
	if err != nil || value != sealRuns(offset, runs) {
		return nil
	}
	acks, _ := offsets.Unpack(offset, runs)
	return acks
}
