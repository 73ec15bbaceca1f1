package pattern

import (
	"slices"
	"strings"
)

var (
	months   = strings.Fields("January February March April May June July August September October November December")
	weekdays = strings.Fields("Monday Tuesday Wednesday Thursday Friday Saturday Sunday")
	zones    = strings.Fields(`Z UTC GMT AM PM am pm CET CEST EET EEST WET WEST BST MSK IST JST KST SGT HKT
		EST EDT CST CDT MST MDT PST PDT AEST AEDT NZST NZDT`)
	// durationUnits has each unit before the units that it starts with.
	durationUnits = []string{"ms", "ns", "us", "µs", "μs", "s", "m", "h"}
)

// timeLength returns the length of the date or time of day that text starts with, or zero.
//
// Layouts differ mostly in the order of their pieces, so any order will do. It is a time if one piece
// can be nothing else, such as 15:04:05, or if a month has a number beside it.
func timeLength(text string) int {
	const mostPieces = 10
	length, i := 0, 0
	var seen piece
	for range mostPieces {
		n, kind := timePiece(text[i:], seen)
		if n == 0 {
			break
		}
		seen |= kind
		i += n
		hasMonth := seen&month != 0 && seen&(day|year) != 0
		mayBeNumbers := seen&^day == clock && n <= len("15:04") // It may be a partition and an offset.
		if (seen&(date|clock) != 0 || hasMonth) && !mayBeNumbers {
			length = i
		}
		switch c := at(text, i); {
		case fits(text[i:], ", "), fits(text[i:], "  ") && kind == month:
			i += 2
		case fits(text[i:], " at "):
			i += 4
		case c == ' ', c == 'T' && kind == date, (c == '-' || c == '/' || c == ':') && seen&(date|clock) == 0:
			i++
		}
	}
	if is(text, length, alphanumeric) || seen&(date|clock) == 0 && is(text, length, joiner) {
		return 0 // It is an id, such as 2DEC3712-D144.
	}
	return length
}

// piece is a set of the kinds of pieces that a time is made of.
type piece uint8

const (
	date piece = 1 << iota
	clock
	weekday
	day
	month
	year
	zone
)

// timePiece returns the length and kind of the piece that text starts with, if it can follow the pieces seen.
func timePiece(text string, seen piece) (int, piece) {
	if digits := skip(text, 0, digit); digits > 0 {
		return numericPiece(text, digits, seen)
	}
	if seen&clock != 0 {
		if n := zoneLength(text); n > 0 {
			return n, zone
		}
	}
	if !is(text, 0, upper) {
		return 0, 0
	}
	word := text[:skip(text, 0, letter)]
	switch {
	case seen&(date|month) == 0 && isOneOf(word, months):
		return len(word), month
	case seen == 0 && isOneOf(word, weekdays):
		return len(word), weekday
	}
	return 0, 0
}

// isOneOf reports whether a word is one of names, in full or as its first three letters.
func isOneOf(word string, names []string) bool {
	if len(word) < 3 || len(word) > len("September") {
		return false
	}
	for _, name := range names {
		if word[0] == name[0] && word[2]|0x20 == name[2] && (word == name || len(word) == 3 && strings.EqualFold(word, name[:3])) {
			return true
		}
	}
	return false
}

// numericPiece is timePiece for a text that starts with so many digits.
func numericPiece(text string, digits int, seen piece) (int, piece) {
	rest := text[digits:]
	if digits > 4 {
		return 0, 0
	}
	if n := dateLength(text, digits); n > 0 && seen&(date|month) == 0 {
		return n, date
	}
	switch {
	case digits <= 2 && fits(rest, ":00") && !is(rest, 3, digit) && seen&clock == 0:
		n := digits + len(":00")
		if fits(text[n:], ":00") {
			n += len(":00")
		}
		if fits(text[n:], ".0") || fits(text[n:], ",000") {
			n = skip(text, n+1, digit)
		}
		return n, clock
	case seen&date != 0:
		return 0, 0
	case digits <= 2 && seen&day == 0:
		for _, suffix := range [...]string{"st", "nd", "rd", "th"} {
			if fits(rest, suffix) {
				return digits + len(suffix), day
			}
		}
		return digits, day
	case digits%2 == 0 && seen&month != 0 && seen&year == 0:
		return digits, year
	}
	return 0, 0
}

// dateLength returns the length of a date like 2006-01-02, 1/2/2006 or 02.01.2006. Its first number has so many digits.
func dateLength(text string, digits int) int {
	separator := at(text, digits)
	if separator != '-' && separator != '/' && separator != '.' {
		return 0
	}
	second := skip(text, digits+1, digit)
	if n := second - digits - 1; n < 1 || n > 2 || at(text, second) != separator {
		return 0
	}
	end := skip(text, second+1, digit)
	last := end - second - 1
	if at(text, end) == separator && is(text, end+1, alphanumeric) && separator != '/' {
		return 0 // It is an id that starts like a date.
	}
	if digits == 4 && (last == 1 || last == 2) || digits <= 2 && last == 4 {
		return end
	}
	return 0
}

// zoneLength returns the length of what may follow a time of day: UTC, PM, +01:00, [Europe/Paris] or Go's m=+0.01.
func zoneLength(text string) int {
	const longestRegion = 40
	switch c := at(text, 0); {
	case (c == '+' || c == '-') && fits(text[1:], "00:00"):
		return len("+00:00")
	case (c == '+' || c == '-') && fits(text[1:], "00"):
		return skip(text, 1, digit)
	case fits(text, "m=+0") || fits(text, "m=-0"):
		return decimalEnd(text, len("m=+"))
	case c == '[':
		if end := skip(text[:min(len(text), longestRegion)], 1, inToken|inBase64); at(text, end) == ']' && is(text, 1, upper) {
			return end + 1
		}
	}
	word := text[:skip(text, 0, letter)]
	if slices.Contains(zones, word) {
		return len(word)
	}
	return 0
}

// durationLength returns the length of the duration that text starts with, as Go writes it (1m2.5s) or Java (PT1M2.5S).
func durationLength(text string) int {
	const longest = 40
	i, length := 0, 0
	iso := fits(text, "PT")
	if iso {
		i = len("PT")
	}
	if at(text, i) == '-' {
		i++
	}
	for i < longest && is(text, i, digit) {
		i = decimalEnd(text, i)
		n := unitLength(text[i:], iso)
		if n == 0 {
			return 0
		}
		i += n
		length = i
	}
	if is(text, length, inToken) {
		return 0
	}
	return length
}

func unitLength(text string, iso bool) int {
	if c := at(text, 0); iso && (c == 'H' || c == 'M' || c == 'S') {
		return 1
	}
	for _, unit := range durationUnits {
		if at(text, 0) == unit[0] && strings.HasPrefix(text, unit) {
			return len(unit)
		}
	}
	return 0
}

// decimalEnd returns the position after the digits at i, and their fraction.
func decimalEnd(text string, i int) int {
	i = skip(text, i, digit)
	if at(text, i) == '.' && is(text, i+1, digit) {
		return skip(text, i+1, digit)
	}
	return i
}
