package pattern

import "strings"

// quotes are the marks around a quotation. The last is that of a quotation inside another.
var quotes = [...]string{`"`, `'`, "`", `\"`}

// quotation reads what starts with a quote or a backslash. A quoted value is replaced, and a quoted name or message stays.
func (s *scanner) quotation(i, end int) int {
	kind := 0
	for kind < len(quotes) && !fits(s.text[i:end], quotes[kind]) {
		kind++
	}
	if kind == len(quotes) {
		return s.escape(i)
	}
	quote := quotes[kind]
	start := i + len(quote)
	switch {
	case start == s.closingQuote, i < s.noQuoteBefore[kind]:
		return start
	case is(s.text, i-1, alphanumeric) && (s.text[i-1] != 'b' || is(s.text, i-2, inToken)):
		return start // It is an apostrophe, unless it starts Python's b'bytes'.
	case fits(s.text[start:], `{"`) || fits(s.text[start:], `[{"`):
		return start // Spring quotes a body without escaping it.
	}
	closer, closed := closingQuote(s.text[:end], start, quote)
	if !closed {
		if closer == len(s.text) && s.wasCut() {
			return s.replace(i, closer, aValue)
		}
		s.noQuoteBefore[kind] = closer
		return start
	}
	content, next := s.text[start:closer], closer+len(quote)
	before, _ := s.wordBefore(i)
	switch {
	case (before&beforeName != 0 || s.namesField(i, next)) && isIdentifier(content):
		return next
	case i < s.closingQuote && s.closingQuote <= next:
		s.noQuoteBefore[kind] = s.closingQuote
		return start // The quotation would reach beyond the one that it is in.
	case before&(beforeName|beforeText) != 0, s.wordAfter(next)&afterText != 0, isMessage(content):
		if next < s.closingQuote {
			s.noQuoteBefore[kind] = next
		}
		s.closingQuote = max(s.closingQuote, next)
		return start
	}
	return s.replace(i, next, aValue)
}

// namesField reports whether the quotation text[start:end] names a field, though no word before it says so.
func (s *scanner) namesField(start, end int) bool {
	before, after := s.text[:start], s.text[end:]
	switch {
	case strings.HasSuffix(before, "["): // Jackson: (through reference chain: Order["amount"])
		return is(before, start-2, alphanumeric) && (fits(after, "])") || fits(after, "]->"))
	case strings.HasSuffix(before, ", name "): // database/sql: column index 0, name "amount": …
		return fits(after, ": ")
	}
	return fits(after, " is required") || fits(after, " is missing")
}

// closingQuote returns the position of the quote that ends the quotation at start, or else that of the line's end.
func closingQuote(text string, start int, quote string) (position int, found bool) {
	for i := start; i < len(text); i++ {
		switch c := text[i]; {
		case c > '\'' && c != '\\' && c != '`':
		case c == '\n':
			return i, false
		case c == quote[0] && strings.HasPrefix(text[i:], quote) && (c != '\'' || !is(text, i+1, alphanumeric)):
			return i, true
		case c == '\\' && at(text, i+1) != '\n':
			i++
		}
	}
	return len(text), false
}

// escape reads an escaped byte, such as \x1f.
func (s *scanner) escape(i int) int {
	if at(s.text, i+1) == 'x' && isHex(s.text, i+2) && isHex(s.text, i+3) {
		return s.replace(i, i+len(`\x00`), aValue)
	}
	return i
}

// isIdentifier reports whether text could be the name of a column or a field.
func isIdentifier(text string) bool {
	end, has := run(text, 0, inToken)
	return end == len(text) && is(text, 0, letter) && has&notHex != 0 && strings.IndexByte(text, '-') < 0
}

// isMessage reports whether a quotation that no word has announced stays: a URL, a sentence, or the name of a Java class.
func isMessage(text string) bool {
	if scheme := skip(text, 0, lower); scheme > 0 && fits(text[scheme:], "://") {
		return true
	}
	if strings.HasPrefix(text, "java.") || strings.HasPrefix(text, "com.") || strings.HasPrefix(text, "org.") {
		return !strings.Contains(text, "@")
	}
	const fewestWords = 4
	words := 1
	for i := 0; i < len(text) && words < fewestWords; i++ {
		if text[i] == ' ' && is(text, i+1, lower) && is(text, i+2, lower) {
			words++
		}
	}
	return words == fewestWords
}

// valuePhrases are the messages of the JDK that end in a value without quotes.
var valuePhrases = []string{"No enum constant ", "Invalid UUID string: "}

// unquotedValue replaces the rest of the line, but for the name of a class that it starts with, as in shop.State.LOST.
func (s *scanner) unquotedValue(start int) int {
	if s.inDump {
		return start
	}
	line, _, _ := strings.Cut(s.text[start:], "\n")
	value := 0
	for end := skip(line, 0, inToken); at(line, end) == '.' && at(s.text, start-2) != ':'; end = skip(line, value, inToken) {
		value = end + 1
	}
	return s.replace(start+value, start+len(line), aValue)
}
