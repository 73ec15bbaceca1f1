package pattern

import (
	"strings"
	"unicode/utf8"
)

// token reads text[start:end], which has the class has, and whatever belongs to it. It always advances.
func (s *scanner) token(start, end int, has class) int {
	if start < s.emailStart && end > s.emailStart {
		return s.emailStart
	}
	if is(s.text, end, inBase64) {
		if next := s.base64(start); next > start {
			return next
		}
	}
	if has&(letter|digit|joiner) == letter && skip(s.text, start+1, lower) == end && end-start < longWord && has&notHex != 0 {
		return s.capitalised(start, end)
	}
	if has&(digit|notHex) == digit && end-start >= len("507f1f77bcf86cd799439011") && at(s.text, end) != '.' {
		return s.value(start, start, end) // It is a UUID or a hash, which need not be asked about any further.
	}
	if next := s.shape(start, end, has); next > start {
		return next
	}
	token := s.text[start:end]
	switch {
	case has&digit == 0 && !isRandom(token, has):
		return end
	case s.isCode(start, end, has):
		s.codeEnd = end
		return end
	case has&digit != 0 && has&letter != 0 && isName(token, has):
		return end
	}
	return s.value(start, start+wordsBeforeID(token, has), end)
}

// capitalised reads a word with one capital, which may start a date or one of valuePhrases.
func (s *scanner) capitalised(start, end int) int {
	rest := s.text[start:]
	// A date goes on with a number or a name.
	if next := end + len(" "); is(s.text, next, digit|upper) || at(s.text, next) == ' ' {
		if n := timeLength(rest); n > 0 {
			return s.replace(start, start+n, aTime)
		}
	}
	for _, phrase := range valuePhrases {
		if rest[0] == phrase[0] && strings.HasPrefix(rest, phrase) {
			return s.unquotedValue(start + len(phrase))
		}
	}
	return end
}

// shape reads a thing with a layout of its own, such as a time, if one starts with the token text[start:end].
func (s *scanner) shape(start, end int, has class) int {
	rest, length, following := s.text[start:], end-start, at(s.text, end)
	if has&(notHex|joiner) == 0 && length <= len("ffff") {
		if following == '.' || following == ':' {
			if n := addressLength(rest); n > 0 {
				return s.replace(start, start+n, anAddress)
			}
		}
		if length == 2 {
			if n := hexPairsLength(rest); n > 0 {
				return s.value(start, start, start+n)
			}
		}
	}
	if is(rest, 0, digit) && skip(rest, 0, digit) <= len("2006") || is(rest, 0, upper) && !is(rest, 3, upper|digit) {
		if n := timeLength(rest); n > 0 && !s.endsInCode(start, end, has) {
			return s.replace(start, start+n, aTime)
		}
	}
	switch {
	case has == digit && following != '.' && following < utf8.RuneSelf: // It is a plain number.
	case has&digit != 0:
		if n := durationLength(rest); n > 0 {
			return s.replace(start, start+n, aDuration)
		}
		if n := ibanLength(rest); n > 0 {
			return s.value(start, start, start+n)
		}
	case length == 3 && has&^notHex == upper && roleOf(rest[:3])&currency != 0:
		return s.replace(start, end, aCurrency)
	case rest[0] == '-' && length == 1 && start+1 < len(s.text):
		if n := currencySignLength(rest[1:]); n > 0 {
			return s.signed(start, 1+n)
		}
	}
	return start
}

// value replaces text[from:end], the part of an id or a number that varies. The whole of it starts at start.
func (s *scanner) value(start, from, end int) int {
	// Base64 is padded at its end. If a value follows the sign, the token is a key instead.
	if at(s.text, end) == '=' && end-start > shortestRandom {
		padded := end + 1
		if at(s.text, padded) == '=' {
			padded++
		}
		if !is(s.text, padded, inToken) && (at(s.text, padded) != '"' || s.inDump || padded+1 == s.closingQuote) {
			end = padded
		}
	}
	if from == start && s.isQuantity(start, end) {
		return s.replace(from, end, aNumber)
	}
	return s.replace(from, end, anID)
}

// signed reads a number after a sign of signLength bytes, such as + or €.
func (s *scanner) signed(i, signLength int) int {
	first := i + signLength
	if at(s.text, first) == '-' {
		first++
	}
	if !is(s.text, first, digit) || is(s.text, i-1, letter) {
		return i
	}
	return s.value(i, i, skip(s.text, first, inToken))
}

const currencySigns = "$€£¥₹"

func currencySignLength(text string) int {
	for _, sign := range currencySigns {
		if strings.HasPrefix(text, string(sign)) {
			return len(string(sign))
		}
	}
	return 0
}

// base64 reads an id in the standard alphabet of base64, whose + and / would otherwise cut it into pieces.
func (s *scanner) base64(start int) int {
	const shortest = 16
	if start < s.noBase64Before || start < s.urlEnd {
		return start
	}
	end, has := run(s.text, start, alphanumeric|inBase64)
	s.noBase64Before = end
	if end-start < shortest || has&letter != letter || is(s.text, end, joiner) {
		return start
	}
	for i := start; i < end && at(s.text, end) != '='; i++ {
		next, segment := run(s.text, i, alphanumeric)
		if next-i > shortestPrefix && isWord(s.text[i:next], segment) {
			return start // It is a path.
		}
		i = next
	}
	if !isOdd(s.text[start:end], has) {
		return start
	}
	return s.value(start, start, end)
}

// hexPairsLength returns the length of the bytes that text starts with, as in "0a ff 3c de" or a MAC address.
func hexPairsLength(text string) int {
	const fewest = 4
	separator, pairs := at(text, 2), 0
	if separator != ' ' && separator != ':' {
		return 0
	}
	for i := 0; isHex(text, i) && isHex(text, i+1) && !is(text, i+2, inToken); i += 3 {
		pairs++
		if at(text, i+2) != separator {
			break
		}
	}
	if pairs < fewest {
		return 0
	}
	return 3*pairs - 1
}

// ibanLength returns the length of the IBAN that text starts with, if it is printed in groups, as in "GB29 NWBK 6016".
func ibanLength(text string) int {
	if at(text, 4) != ' ' || !is(text, 0, upper) || !is(text, 1, upper) || !fits(text[2:], "00") {
		return 0
	}
	length := 4
	for group := 4; group == 4 && at(text, length) == ' '; {
		end := skip(text, length+1, upper|digit)
		if group = end - length - 1; group == 0 || group > 4 || is(text, end, inToken) {
			break
		}
		length = end
	}
	if length < len("NO93 8601 1117") {
		return 0
	}
	return length
}
