package pattern

import "strings"

// addressLength returns the length of the IP address that text starts with, with its port, or zero.
func addressLength(text string) int {
	if n := ipv4Length(text); n > 0 {
		return withPort(text, n)
	}
	if at(text, 0) != '[' {
		return ipv6Length(text)
	}
	if fits(text, "[::]:0") {
		return withPort(text, len("[::]"))
	}
	if n := ipv6Length(text[1:]); n > 0 && fits(text[n+1:], "]:0") {
		return withPort(text, n+len("[]"))
	}
	return 0
}

func withPort(text string, end int) int {
	if at(text, end) == ':' && is(text, end+1, digit) {
		return skip(text, end+1, digit)
	}
	return end
}

func ipv4Length(text string) int {
	end := -1
	for field := range 4 {
		start := end + 1
		end = skip(text, start, digit)
		if end == start || end-start > 3 || field < 3 && at(text, end) != '.' {
			return 0
		}
	}
	return end
}

func ipv6Length(text string) int {
	const longest = len("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff:65535")
	end, colons := 0, 0
	for ; end <= longest && (isHex(text, end) || at(text, end) == ':'); end++ {
		if text[end] == ':' {
			colons++
		}
	}
	if colons < 2 || end > longest || is(text, end, letter) {
		return 0
	}
	if text[end-1] == ':' && (text[end-2] != ':' || at(text, end-3) == ':') {
		end, colons = end-1, colons-1 // The last colon is the sentence's.
	}
	if end <= len("::") || !strings.Contains(text[:end], "::") && (colons < 7 || hexPairsLength(text) >= end) {
		return 0
	}
	if last := strings.LastIndexByte(text[:end], ':') + 1; ipv4Length(text[last:]) > 0 {
		return last + ipv4Length(text[last:])
	}
	if at(text, end) == '%' {
		return skip(text, end+1, alphanumeric)
	}
	return end
}

// colon reads the start of a URL, or an IPv6 address that starts with "::".
func (s *scanner) colon(i, end int) int {
	switch rest := s.text[i:end]; {
	case fits(rest, "://") && i >= s.urlEnd:
		return s.url(i+len("://"), end)
	case fits(rest, "::") && !is(s.text, i-1, inToken):
		if n := ipv6Length(rest); n > 0 {
			return s.replace(i, i+n, anAddress)
		}
	}
	return i
}

// url drops the user and password of the URL whose host is at start, and notes where its query is, to be dropped too.
// The host and the path are then read like any other text, so their words stay and their ids do not.
func (s *scanner) url(start, end int) int {
	host, inPath := start, false
	s.pathEnd = 0
	i := start
	for text := s.text[:end]; ; i++ {
		if i = skip(text, i, inToken); i == end || endsURL(text[i]) {
			break
		}
		switch c := s.text[i]; {
		case c == '/':
			inPath = true
		case c == '@' && !inPath:
			host, s.pathEnd = i+1, 0
		case (c == '?' || c == '#') && s.pathEnd == 0:
			s.pathEnd = i
		}
	}
	for i > host && strings.IndexByte(":,.;)]'", s.text[i-1]) >= 0 {
		i--
	}
	s.urlEnd = i
	return s.drop(start, host)
}

func endsURL(c byte) bool { return c <= ' ' || c == '"' || c == '\\' || c == '>' }

// escapedSegment reads a segment of a URL's path that has an escaped byte in it, as only data has. Its slash is at i.
func (s *scanner) escapedSegment(i int) int {
	end, escaped := i+1, false
	for ; end < s.urlEnd && end != s.pathEnd && s.text[end] != '/'; end++ {
		escaped = escaped || s.text[end] == '%'
	}
	if !escaped {
		return i
	}
	return s.replace(i+1, end, anID)
}

// findEmail notes the first email address between position i and the line's end.
// An address is found by its @, because its start looks like any word.
func (s *scanner) findEmail(i int) {
	const longestLocal = 64
	if i >= s.nextLine {
		s.nextLine = len(s.text) + 1
		if n := strings.IndexByte(s.text[i:], '\n'); n >= 0 {
			s.nextLine = i + n + 1
		}
	}
	s.emailStart, s.emailEnd = s.nextLine, s.nextLine
	for from := i; ; {
		n := strings.IndexByte(s.text[from:s.nextLine-1], '@')
		if n < 0 {
			return
		}
		sign := from + n
		start := sign
		for start > from && sign-start < longestLocal && isInLocalPart(s.text, start-1) {
			start--
		}
		from = sign + 1
		if end := domainEnd(s.text, from); end > from && start < sign {
			s.emailStart, s.emailEnd = start, end
			return
		}
	}
}

func isInLocalPart(text string, i int) bool {
	c := text[i]
	return is(text, i, inToken) || c == '.' || c == '+' || c == '\'' && is(text, i-1, letter) && is(text, i+1, letter)
}

// domainEnd returns the position after the domain at start. It returns start for Java's Object@1b6d3586 and Go's mod@v1.2.
func domainEnd(text string, start int) int {
	end, last := skip(text, start, inToken), start
	for at(text, end) == '.' && is(text, end+1, alphanumeric) {
		last = end + 1
		end = skip(text, last, inToken)
	}
	if last == start || !is(text, last, letter) {
		return start
	}
	return end
}

// email reads the address that findEmail has noted, unless another rule has read past its start, to position i.
// Then it looks for the next one.
func (s *scanner) email(i int) int {
	if i == s.emailStart && i < s.emailEnd {
		i = s.replace(i, s.emailEnd, anEmail)
	}
	s.findEmail(i)
	return i
}
