package pattern

import "strings"

// bracket reads what starts with ( or [: an IPv6 address, the values of a row, or an object as Java or Go prints it.
func (s *scanner) bracket(i, end int) int {
	before, rest := s.text[:i], s.text[i:end]
	if n := addressLength(rest); n > 0 {
		return s.replace(i, i+n, anAddress)
	}
	if rest[0] == '(' && (strings.HasSuffix(before, ")=") || strings.HasSuffix(before, "row contains ")) {
		return s.replace(i+1, rowEnd(s.text[:end], i), aValue)
	}
	// Order[id=17] and Order(id=17) are objects, and map[id:17] is a map.
	name := skip(rest, 1, inToken)
	if is(before, i-1, letter) && name > 1 && at(rest, name) == '=' || rest[0] == '[' && strings.HasSuffix(before, "map") {
		return s.dump(i, end)
	}
	return i
}

// rowEnd returns the position of the parenthesis that closes PostgreSQL's values at open, or else that of the line's end.
func rowEnd(text string, open int) int {
	depth := 0
	for i := open; i < len(text); i++ {
		switch text[i] {
		case '(':
			depth++
		case ')':
			if depth--; depth == 0 {
				return i
			}
		case '\n':
			return i
		}
	}
	return len(text)
}

// dump reads JSON, or a printed struct or object, from its opening bracket. A dump is data, whose very fields vary.
// Only the fields that say what has gone wrong stay: {"id":7,"error":"card_declined"} gives {error: card_declined}.
func (s *scanner) dump(open, end int) int {
	if s.inDump || at(s.text, open+1) == '}' || open < s.noCloserBefore {
		return open
	}
	closer, closed := dumpEnd(s.text[:end], open)
	if !closed {
		s.noCloserBefore = end
		if at(s.text, open+1) != '"' && !s.wasCut() {
			return open
		}
		closer = brokenDumpEnd(s.text[:end], open)
	}
	s.keepUpTo(open + 1)
	if s.tellingFields(open+1, closer) == 0 {
		s.out.write("…")
	}
	s.copied = closer
	return closer
}

// dumpEnd returns the position of the bracket that closes the one at open.
func dumpEnd(text string, open int) (position int, found bool) {
	opener, closer := text[open], text[open]+2 // ASCII has { and }, and [ and ], two apart.
	if opener == '(' {
		closer = ')'
	}
	depth, inString := 0, false
	for i := open; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == opener:
			depth++
		case c == closer:
			if depth--; depth == 0 {
				return i, true
			}
		}
	}
	return 0, false
}

// brokenDumpEnd returns where JSON that is never closed seems to end: at the line's end, or where a wrapped error follows.
func brokenDumpEnd(text string, open int) int {
	for i := open; i < len(text); i++ {
		if text[i] == '\n' || text[i] == ':' && at(text, i+1) == ' ' && text[i-1] != '"' {
			return i
		}
	}
	return len(text)
}

// tellingFields writes the fields in text[i:end] that say what has gone wrong, and returns how many it has written.
func (s *scanner) tellingFields(i, end int) (written int) {
	const most = 4
	text := s.text[:end]
	for i < end && written < most {
		if !is(text, i, inToken) {
			i++
			continue
		}
		start := i
		i = skip(text, i, inToken)
		name := text[start:i]
		from, to := fieldValue(text, i, name)
		if from == to {
			continue
		}
		if written++; written > 1 {
			s.out.write(", ")
		}
		s.out.write(name)
		s.out.write(": ")
		s.inDump = true
		s.scan(from, to)
		s.inDump = false
		i = to
	}
	return written
}

// fieldValue returns the bounds of the value after a name that ends at i. They are equal unless it is a telling field.
func fieldValue(text string, i int, name string) (from, to int) {
	for at(text, i) == '"' || at(text, i) == '\'' || at(text, i) == '\\' {
		i++
	}
	if at(text, i) == ' ' {
		i++
	}
	if at(text, i) != ':' && at(text, i) != '=' || roleOf(name)&tellingField == 0 {
		return 0, 0
	}
	if i++; at(text, i) == ' ' {
		i++
	}
	from, to = i, skip(text, i, inToken)
	if strings.EqualFold(name, "status") && httpStatus(text[from:to]) == "" {
		return 0, 0 // It is the status of an order, or the like.
	}
	for _, quote := range quotes {
		if strings.HasPrefix(text[i:], quote) {
			from = i + len(quote)
			to, _ = closingQuote(text, from, quote)
		}
	}
	return from, to
}
