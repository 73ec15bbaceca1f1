package schemaregistry

import (
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// All formats write a string in the same way, with only the escapes that JSON requires, because the
// text is searched. Package encoding/json cannot: it always escapes U+2028, and keeps the escapes that it compacts.

// appendString appends s, which is valid UTF-8, as a JSON string.
func appendString(out []byte, s string) []byte {
	out = append(out, '"')
	start := 0
	for i := range len(s) {
		if c := s[i]; c < ' ' || c == '"' || c == '\\' {
			out = appendRune(append(out, s[start:i]...), rune(c))
			start = i + 1
		}
	}
	return append(append(out, s[start:]...), '"')
}

// appendRune appends one character of a JSON string.
func appendRune(out []byte, r rune) []byte {
	const digits = "0123456789abcdef"
	switch r {
	case '"', '\\':
		return append(out, '\\', byte(r))
	case '\b':
		return append(out, `\b`...)
	case '\f':
		return append(out, `\f`...)
	case '\n':
		return append(out, `\n`...)
	case '\r':
		return append(out, `\r`...)
	case '\t':
		return append(out, `\t`...)
	}
	if r < ' ' || utf16.IsSurrogate(r) {
		return append(out, '\\', 'u', digits[r>>12], digits[r>>8&15], digits[r>>4&15], digits[r&15])
	}
	return utf8.AppendRune(out, r)
}

// compact returns valid JSON without its spaces and needless escapes. Numbers and the order of names stay as they are.
func compact(valid []byte) []byte {
	out := make([]byte, 0, len(valid))
	inString := false
	for i := 0; i < len(valid); i++ {
		switch c := valid[i]; {
		case c == '\\':
			var length int
			out, length = appendEscape(out, valid[i:])
			i += length - 1
		case c == '"':
			inString = !inString
			out = append(out, c)
		case inString || c > ' ':
			out = append(out, c)
		}
	}
	return out
}

// appendEscape appends the character of the escape that begins text, and returns the length of that escape.
func appendEscape(out, text []byte) ([]byte, int) {
	const length = len(`\u0000`)
	if text[1] == '/' {
		return append(out, '/'), 2
	}
	if text[1] != 'u' {
		return append(out, text[:2]...), 2
	}
	r := hexRune(text[2:length])
	if next := text[length:]; len(next) >= length && next[0] == '\\' && next[1] == 'u' {
		if pair := utf16.DecodeRune(r, hexRune(next[2:length])); pair != utf8.RuneError {
			return appendRune(out, pair), 2 * length
		}
	}
	return appendRune(out, r), length
}

func hexRune(digits []byte) rune {
	n, _ := strconv.ParseUint(string(digits), 16, 16)
	return rune(n)
}
