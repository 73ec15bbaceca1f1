package source

import (
	"encoding/base64"
	"fmt"
	"hash/crc32"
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

	// metadataLimit is the brokers' default for offset.metadata.max.bytes.
	metadataLimit = 4096
	// metadataFrame is the most that all but the runs can take.
	metadataFrame = 70
	// acksBudget is the bits that the runs may take, at 6 to a character.
	acksBudget = (metadataLimit - metadataFrame) * 3 / 4 * 8
)

var runsEncoding = base64.RawURLEncoding.Strict()

// encodeMetadata drops the highest acks until it fits in limit bytes. partitions may be unknownCount.
func encodeMetadata(partitions int32, c offsets.Commit, limit int) string {
	fields := ""
	if partitions != unknownCount {
		fields = ";" + partitionsField + strconv.Itoa(int(partitions))
	}
	if runs := offsets.Pack(c.Offset, c.Acks, (limit-metadataFrame)*3/4); len(runs) > 0 {
		fields += ";" + acksField + sealRuns(c.Offset, runs)
	}
	if fields == "" || len(metadataFormat+fields) > limit {
		return ""
	}
	return metadataFormat + fields
}

// sealRuns adds a checksum, since damaged runs would still decode, and skip records.
func sealRuns(base int64, runs []byte) string {
	text := strconv.FormatInt(base, 10) + ":" + runsEncoding.EncodeToString(runs)
	return fmt.Sprintf("%s:%08x", text, crc32.ChecksumIEEE([]byte(text)))
}

// decodeMetadata returns unknownCount and no acks for whatever is foreign, damaged or for another offset.
func decodeMetadata(offset int64, metadata string) (partitions int32, acks []offsets.Range) {
	partitions = unknownCount
	fields, ok := strings.CutPrefix(metadata, metadataFormat+";")
	if !ok || len(metadata) > metadataLimit {
		return partitions, nil
	}
	for field := range strings.SplitSeq(fields, ";") {
		if value, ok := strings.CutPrefix(field, partitionsField); ok {
			if n, err := strconv.ParseUint(value, 10, 31); err == nil {
				partitions = int32(n)
			}
		} else if value, ok := strings.CutPrefix(field, acksField); ok {
			acks = decodeAcks(offset, value)
		}
	}
	return partitions, acks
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
