package source

import (
	"strconv"
	"strings"
)

// A commit's metadata is "millrace/1" and then fields of the form ";name=value".
// Readers ignore fields that they do not know, and metadata of any other form.
const (
	metadataFormat = "millrace/1"
	// partitionsField is how many partitions the topic had when the group began at
	// "newest". Any other came later, and starts at its beginning whoever claims it.
	partitionsField = "partitions="
)

func encodeMetadata(partitions int32) string {
	return metadataFormat + ";" + partitionsField + strconv.Itoa(int(partitions))
}

func decodeMetadata(metadata string) (partitions int32, ok bool) {
	fields, ok := strings.CutPrefix(metadata, metadataFormat+";")
	if !ok {
		return 0, false
	}
	for field := range strings.SplitSeq(fields, ";") {
		if value, ok := strings.CutPrefix(field, partitionsField); ok {
			n, err := strconv.ParseUint(value, 10, 31)
			return int32(n), err == nil
		}
	}
	return 0, false
}
