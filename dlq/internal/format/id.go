// Package format is what a queue stores: letters in its topic, and facts about
// them in its state topic. docs/dead-letter-format.md describes both. Every
// release must read what an earlier one wrote.
package format

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Version is that of the letters and the facts that this release writes.
const Version = 1

// ErrNewer marks a record that a later release wrote.
var ErrNewer = errors.New("upgrade Millrace to read it")

func newer(version int) error {
	return fmt.Errorf("it has format version %d, and this release knows only %d: %w", version, Version, ErrNewer)
}

// ID is a letter's place in the queue's topic.
type ID struct {
	Partition int32
	Offset    int64
}

// ParseID reads what String writes.
func ParseID(text string) (ID, bool) {
	before, after, _ := strings.Cut(text, "-")
	partition, err1 := strconv.ParseUint(before, 10, 31)
	offset, err2 := strconv.ParseUint(after, 10, 63)
	return ID{int32(partition), int64(offset)}, err1 == nil && err2 == nil
}

func (id ID) String() string {
	return strconv.Itoa(int(id.Partition)) + "-" + strconv.FormatInt(id.Offset, 10)
}

// Compare orders by partition, then by offset.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Partition, other.Partition), cmp.Compare(id.Offset, other.Offset))
}
