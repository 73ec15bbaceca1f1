package pattern

import (
	"net/http"
	"strconv"
	"strings"
)

// wordBefore returns the role of the word before position i, and the word's start.
// A little punctuation may lie between them, as in `status: 503` or `state [23505]`.
func (s *scanner) wordBefore(i int) (r role, start int) {
	const widestGap = 4
	end := i
	for end > 0 && i-end < widestGap && isGap(s.text[end-1]) {
		end--
	}
	start = end
	for end-start <= longestKnown && is(s.text, start-1, inToken) {
		start--
	}
	return roleOf(s.text[start:end]), start
}

func isGap(c byte) bool {
	switch c {
	case ' ', ':', '=', '[', '(', '"', '\'', '\\', '#':
		return true
	}
	return false
}

// wordAfter returns the role of the word that follows position i after one space.
func (s *scanner) wordAfter(i int) role {
	if at(s.text, i) != ' ' {
		return 0
	}
	return roleOf(s.text[i+1 : skip(s.text, i+1, inToken)])
}

// isQuantity reports whether text[start:end] reads better as <n> than as <id>.
// It looks only at what surrounds the value, which is the same in every error of a fault.
func (s *scanner) isQuantity(start, end int) bool {
	if at(s.text, start-1) == ':' || at(s.text, start-1) == '[' {
		return true // It is a port, a line or an index.
	}
	if before, _ := s.wordBefore(start); before&beforeQuantity != 0 {
		return true
	}
	// The unit follows the whole of 1,234.50.
	for n := 0; n < 6 && (at(s.text, end) == '.' || at(s.text, end) == ',') && is(s.text, end+1, digit); n++ {
		end = skip(s.text, end+1, inToken)
	}
	return s.wordAfter(end)&(unit|currency) != 0
}

// isCode reports whether the token text[start:end] is a code that tells faults apart, such as a status or an SQL state.
// The words around it decide. The number alone never does, since an order may have the number 404.
func (s *scanner) isCode(start, end int, has class) bool {
	const longest = len("0x80004005")
	token := s.text[start:end]
	if len(token) > longest {
		return false
	}
	if s.isProtocolVersion(start) {
		return true
	}
	status := httpStatus(token)
	if status != "" && s.isFollowedBy(end, status) {
		return true
	}
	if !hasCodeShape(token, has) || at(s.text, end) == '.' && is(s.text, end+1, digit) {
		return false
	}
	before, wordStart := s.wordBefore(start)
	switch {
	case before&beforeCode != 0:
		return !s.isOtherCode(wordStart)
	case before&beforeBareCode != 0 && at(s.text, start-2) != ':':
	case s.codeEnd > 0 && s.text[s.codeEnd:start] == " (": // Error 1062 (23000)
	case status == "":
		return false
	case before&beforeStatus != 0:
	case before&comparison != 0 && s.mentionsStatus(wordStart):
	case s.urlEnd > 0 && start >= s.urlEnd && start-s.urlEnd <= len(`": `):
	case s.codeEnd > 0 && s.codeEnd == start-1 && s.isProtocolVersion(start-2):
	default:
		return false
	}
	return s.wordAfter(end)&unit == 0
}

// endsInCode reports whether a token that a time could start with is a code, as in "status 503 May 5".
func (s *scanner) endsInCode(start, end int, has class) bool {
	return has == digit && at(s.text, end) == ' ' && s.isCode(start, end, has)
}

// hasCodeShape reports whether a token is short and regular enough for a code: 503, -32601, 42P01, PAY-104 or 0x1f.
func hasCodeShape(token string, has class) bool {
	if has&letter == 0 {
		return len(strings.TrimPrefix(token, "-")) <= len("23505")
	}
	return has&lower == 0 && len(token) <= len("PAY-1004") || strings.HasPrefix(token, "0x")
}

// isOtherCode reports whether the word "code" at wordStart means data: a zip code, or Jackson's `'x' (code 120)`.
func (s *scanner) isOtherCode(wordStart int) bool {
	before, _ := s.wordBefore(wordStart)
	return before&kindOfData != 0 || strings.HasSuffix(s.text[:wordStart], "' (") || strings.HasSuffix(s.text[:wordStart], "CHAR, ")
}

// isProtocolVersion reports whether text[i] is a digit of the version in HTTP/1.1 or TLSv1.3.
func (s *scanner) isProtocolVersion(i int) bool {
	before := s.text[:i]
	if at(before, i-1) == '.' && is(before, i-2, digit) {
		before = before[:i-2]
	}
	return strings.HasSuffix(before, "HTTP/") || strings.HasSuffix(before, "TLSv")
}

// mentionsStatus reports whether the words shortly before i speak of a status, as in "want status 200, got".
func (s *scanner) mentionsStatus(i int) bool {
	const reach = 32
	near := s.text[max(0, i-reach):i]
	return strings.Contains(near, "status") || strings.Contains(near, "HTTP") || strings.Contains(near, "response")
}

// httpStatus returns the reason phrase of a status code, or nothing if the token is not one.
func httpStatus(token string) string {
	if len(token) != 3 || !fits(token, "000") {
		return ""
	}
	code, _ := strconv.Atoi(token)
	if phrase := http.StatusText(code); phrase != "" || code != 499 && code/10 != 52 {
		return phrase
	}
	return "Unknown" // Proxies have codes of their own.
}

// isFollowedBy reports whether a reason phrase follows position i, as "Not Found" or as "NOT_FOUND".
// "order 404 not found" has none.
func (s *scanner) isFollowedBy(i int, phrase string) bool {
	if at(s.text, i) != ' ' || len(s.text)-i-1 < len(phrase) {
		return false
	}
	found := s.text[i+1:][:len(phrase)]
	if found == phrase {
		return true
	}
	for j := range len(phrase) {
		if found[j] != phrase[j]&^0x20 && (found[j] != '_' || phrase[j] != ' ') {
			return false
		}
	}
	return true
}

// isVendorCode reports whether a token is a code by its prefix, as ORA-00001 is and ORD-00001 is not.
func isVendorCode(token string) bool {
	const fewestDigits = 2
	prefix := skip(token, 0, upper)
	first := skip(token, prefix, joiner)
	end := skip(token, first, digit)
	return prefix > 0 && end-first >= fewestDigits && len(token)-end <= 1 && roleOf(token[:prefix])&vendor != 0
}
