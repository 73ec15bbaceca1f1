package pattern

import (
	"net/http"
	"strconv"
	"strings"
)

// isCode reports whether the token text[start:end] is a code that tells faults apart, such as a status or an SQL state.
// The words around it decide. The number alone never does, since an order may have the number 404.
func (s *scanner) isCode(start, end int, has class) bool {
	const longest = 32
	token := s.text[start:end]
	if len(token) > longest {
		return false
	}
	if len(token) == 1 && s.isProtocolVersion(start) {
		return true
	}
	if at(s.text, end) == '.' && is(s.text, end+1, digit) {
		return false
	}
	before, wordStart := s.wordBefore(start)
	switch {
	case before&beforeName != 0 && isIdentifier(token):
		return true
	case fits(s.text[end:], `>" is null`): // Java numbers the variables that it has no name for: <local4>.
		return true
	case before&beforePaymentCode != 0 && s.hasPaymentCodeShape(start, end):
		return true
	case !hasCodeShape(token, has):
		return false
	case before&beforeCode != 0:
		return !s.isOtherCode(wordStart)
	case before&beforeBareCode != 0 && at(s.text, start-2) != ':':
		return s.wordAfter(end)&unit == 0
	case at(s.text, start-1) == '(' && at(s.text, end) == ')':
		// MySQL's state follows its code, as in "Error 1062 (23000)".
		if len(token) == len("23505") {
			return s.codeEnd > 0 && s.codeEnd == start-len(" (") || s.isFromPQ(start)
		}
	}
	return s.isStatus(start, end, before)
}

// hasPaymentCodeShape reports whether text[start:end] is two digits, after one or two capitals or in brackets.
func (s *scanner) hasPaymentCodeShape(start, end int) bool {
	digits := skip(s.text, start, upper)
	marked := digits > start || at(s.text, start-1) == '(' && at(s.text, end) == ')'
	return marked && digits-start <= 2 && end-digits == 2 && skip(s.text, digits, digit) == end
}

// isStatus reports whether the token text[start:end], after a word with the role before, is an HTTP status.
func (s *scanner) isStatus(start, end int, before role) bool {
	phrase := httpStatus(s.text[start:end])
	switch {
	case phrase == "":
		return false
	case s.isFollowedBy(end, phrase):
		return true
	case s.countsSomething(end):
		return false
	case before&beforeStatus != 0:
		return true
	case s.urlEnd > 0 && start > s.urlEnd && start-s.urlEnd <= len(`": `):
		return true
	case s.codeEnd > 0 && s.codeEnd == start-1 && s.isProtocolVersion(start-2):
		return true
	}
	// In "response for order 404" a noun claims the number. In "response from the bank: 404" none does.
	unclaimed := before&comparison != 0 || at(s.text, start-1) == ' ' && !is(s.text, start-2, inToken) || strings.HasSuffix(s.text[:start], ": [")
	return unclaimed && s.mentionsStatus(start)
}

// countsSomething reports whether a unit or a plural follows the number that ends at i.
func (s *scanner) countsSomething(i int) bool {
	end := skip(s.text, i+1, lower)
	return s.wordAfter(i)&unit != 0 || at(s.text, i) == ' ' && end-i > len(" was") && s.text[end-1] == 's'
}

// endsInCode reports whether a token that a time could start with is a code, as in "status 503 May 5".
func (s *scanner) endsInCode(start, end int, has class) bool {
	return has == digit && at(s.text, end) == ' ' && s.isCode(start, end, has)
}

// hasCodeShape reports whether a token looks like a code: 503, -32601, 42P01, PAY-104, DECLINED_51.
func hasCodeShape(token string, has class) bool {
	if has&letter == 0 {
		return len(strings.TrimPrefix(token, "-")) <= len("23505")
	}
	if strings.HasPrefix(token, "0x") {
		return len(token) <= len("0x80004005")
	}
	return has&lower == 0 && (len(token) <= len("PAY-1004") || at(token, skip(token, 0, upper)) == '_')
}

// isOtherCode reports whether the word "code" at wordStart means data: a zip code, or Jackson's `'x' (code 120)`.
func (s *scanner) isOtherCode(wordStart int) bool {
	before, _ := s.wordBefore(wordStart)
	return before&kindOfData != 0 || strings.HasSuffix(s.text[:wordStart], "' (") || strings.HasSuffix(s.text[:wordStart], "CHAR, ")
}

// isProtocolVersion reports whether text[i] is a digit of the version in HTTP/1.1 or TLSv1.3.
func (s *scanner) isProtocolVersion(i int) bool {
	before := s.text[:max(i, 0)]
	if at(before, i-1) == '.' && is(before, i-2, digit) {
		before = before[:i-2]
	}
	return strings.HasSuffix(before, "HTTP/") || strings.HasSuffix(before, "TLSv")
}

// statusWords are signs that an error is about an HTTP request.
var statusWords = strings.Fields("status Status HTTP Http respon Respon Feign GET POST PUT PATCH DELETE")

// mentionsStatus reports whether the words shortly before i speak of a status, as in "want status 200, got".
func (s *scanner) mentionsStatus(i int) bool {
	const reach = 80
	near := s.text[max(0, i-reach):i]
	for _, word := range statusWords {
		if strings.Contains(near, word) {
			return true
		}
	}
	return false
}

// isFromPQ reports whether position i is in a message of lib/pq, which ends with the SQL state in parentheses.
func (s *scanner) isFromPQ(i int) bool {
	near := s.text[max(0, i-maxLength):i]
	return strings.Contains(near, "pq: ") && strings.HasSuffix(near, " (")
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
