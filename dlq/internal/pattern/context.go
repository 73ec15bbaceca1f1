package pattern

import "strings"

// wordBefore returns the role of the word before position i, and the word's start.
// A little punctuation may lie between them, as in `status: 503` or `state [23505]`.
func (s *scanner) wordBefore(i int) (r role, start int) {
	const widestGap = 4
	if s.lastAsked.position == i {
		return s.lastAsked.role, s.lastAsked.start
	}
	before := s.text[max(0, i-widestGap-longestKnown-1):i]
	end := len(before)
	for end > 0 && len(before)-end < widestGap && classes[before[end-1]]&gap != 0 {
		end--
	}
	start = end
	for start > 0 && classes[before[start-1]]&inToken != 0 {
		start--
	}
	r, start = roleOf(before[start:end]), i-len(before)+start
	s.lastAsked = precedingWord{i, start, r}
	return r, start
}

// precedingWord is an answer of wordBefore, which several rules ask about the same position.
type precedingWord struct {
	position, start int
	role            role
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
	before, wordStart := s.wordBefore(start)
	switch previous := at(s.text, start-1); {
	case before&beforeQuantity != 0, previous == '[', previous == '>', previous == ' ' && at(s.text, start-2) == '>':
		return true
	case previous == ':' && (start < s.urlEnd || at(s.text, wordStart-1) == '.' || at(s.text, start-2) == '['),
		previous == ':' && strings.HasSuffix(s.text[:wordStart], "tcp "):
		return true // It is a port, a line or an index.
	}
	// The unit follows the whole of 1,234.50.
	for n := 0; n < 6 && (at(s.text, end) == '.' || at(s.text, end) == ',') && is(s.text, end+1, digit); n++ {
		end = skip(s.text, end+1, inToken)
	}
	return s.wordAfter(end)&(unit|currency) != 0
}
