package groupinfo

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/input"
)

var wholeNumber = regexp.MustCompile(`^[+-]?\d+$`)

// ParsePlace reads where a rewind goes. An error begins with name.
// A whole number is always an offset, though 0 would also pass for an age.
func ParsePlace(name, text string) (control.Place, error) {
	const choices = "give oldest, newest, an offset, an age such as 90m or 2d, or a time such as 2026-03-01T12:00:00Z"
	text = strings.TrimSpace(text)
	switch strings.ToLower(text) {
	case "":
		return control.Place{}, errors.New(name + " is missing or empty: " + choices)
	case "oldest", "earliest":
		return control.Oldest(), nil
	case "newest", "latest":
		return control.Newest(), nil
	}
	if wholeNumber.MatchString(text) {
		offset, err := strconv.ParseUint(text, 10, 63)
		if err != nil { // A sign may mean a distance, which a rewind does not take.
			return control.Place{}, fmt.Errorf("%s %q is not an offset: %s", name, text, choices)
		}
		return control.AtOffset(int64(offset)), nil
	}
	at, err := input.Time(name, text)
	if err != nil {
		return control.Place{}, fmt.Errorf("%s %q is not a place: %s", name, text, choices)
	}
	return control.AtTime(at), nil
}

// ParsePartitions reads numbers with commas between them, and returns each once, in order.
func ParsePartitions(list string) (partitions []int32, ok bool) {
	for text := range strings.SplitSeq(list, ",") {
		partition, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
		if err != nil {
			return nil, false
		}
		partitions = append(partitions, int32(partition))
	}
	slices.Sort(partitions)
	return slices.Compact(partitions), true
}
