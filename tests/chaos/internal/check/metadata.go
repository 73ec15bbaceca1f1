package check

import (
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
)

// span is the offsets from from on, and below to.
type span struct{ from, to int64 }

func (s span) String() string { return fmt.Sprintf("%d-%d", s.from, s.to-1) }

// metadata is what a commit says beside its offset.
type metadata struct {
	acks    []span // finished beyond the offset, ascending
	topicID string // empty if it names none
	epoch   int32  // the leader epoch of the highest finished offset, or noEpoch
	request string // the id of the last operator's request that was applied, or empty
}

const noEpoch = -1

// parseMetadata follows docs/architecture.md. Where a member would ignore a damaged field, it fails: only members wrote these.
func parseMetadata(offset int64, text string) (m metadata, err error) {
	m.epoch = noEpoch
	fields := strings.Split(text, ";")
	if text != "" && fields[0] != "millrace/1" {
		return m, errors.New("it is of another format")
	}
	for _, field := range fields[1:] {
		switch name, value, _ := strings.Cut(field, "="); name {
		case "acks":
			m.acks, err = parseAcks(offset, value)
		case "topic":
			m.topicID, _, _ = strings.Cut(value, ":")
		case "request":
			m.request = value
		case "epoch":
			_, err = fmt.Sscanf(value, "%d:", &m.epoch)
		}
		if err != nil {
			return m, err
		}
	}
	return m, nil
}

func parseAcks(offset int64, value string) (acks []span, err error) {
	parts := strings.Split(value, ":")
	if len(parts) != 3 || parts[2] != fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(parts[0]+":"+parts[1]))) {
		return nil, errors.New("its acks do not match their checksum")
	}
	if parts[0] != strconv.FormatInt(offset, 10) {
		return nil, errors.New("its acks have another base")
	}
	runs, err := parseRuns(parts[1])
	if err != nil {
		return nil, err
	}
	if len(runs)%2 != 0 {
		return nil, errors.New("its acks end with an unfinished run")
	}
	at := offset - 1 // the first run is stored plus one
	for i := 0; i < len(runs); i += 2 {
		from := at + runs[i]
		at = from + runs[i+1]
		acks = append(acks, span{from, at})
	}
	return acks, nil
}

// parseRuns reads Elias gamma codes: a number of n+1 binary digits has n zeros before it.
func parseRuns(text string) (runs []int64, err error) {
	packed, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return nil, fmt.Errorf("its acks are not base64: %w", err)
	}
	var digits strings.Builder
	for _, b := range packed {
		fmt.Fprintf(&digits, "%08b", b)
	}
	for bits := digits.String(); strings.Contains(bits, "1"); {
		zeros := strings.IndexByte(bits, '1')
		if len(bits) < 2*zeros+1 {
			return nil, errors.New("its acks end within a run")
		}
		run, err := strconv.ParseInt(bits[zeros:2*zeros+1], 2, 32)
		if err != nil {
			return nil, fmt.Errorf("its acks have a run beyond any log: %w", err)
		}
		runs, bits = append(runs, run), bits[2*zeros+1:]
	}
	return runs, nil
}
