// Package pattern turns the text of an error into the pattern of its cause.
//
//	charge order 7f3a9c1e: dial tcp 10.0.3.7:443: i/o timeout
//	charge order <id>: dial tcp <address>: i/o timeout
//
// The errors of one fault should give one pattern, whatever their ids happen to be. So shapes that can be mistaken
// for each other share a placeholder: a hexadecimal id may have only digits, and so an id and a number are one
// thing here. The words around it decide whether it reads <id> or <n>, and whether it is a code that stays.
//
// A cause's ID is a hash of its pattern, so a change to a rule changes the IDs of the causes that the rule touches.
package pattern

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Append appends the pattern of an error to dst. The pattern is one line of valid UTF-8, at most 300 bytes long,
// and depends on errorText alone. A longer pattern loses its middle, because Go puts the root cause last.
//
// Append takes time in proportion to the text before the stack trace. It allocates only if dst has to grow.
func Append(dst []byte, errorText string) []byte {
	var s scanner
	s.text = errorText
	s.findEmail(0)
	s.scan(s.skipIndent(0), len(errorText))
	if s.wasCut() && !s.sawTrace {
		return s.out.appendCut(dst)
	}
	if s.out.partStart > 0 {
		s.endPart()
	}
	return s.out.appendTo(dst)
}

// scanner reads an error once, from left to right.
//
// Each rule is a method that gets a position. If the rule applies there, it writes to out and returns the position
// after what it has read. Otherwise it returns the position that it got, or a length of zero.
type scanner struct {
	text string
	// copied is how much of text has been dealt with. Text that stays as it is reaches out late, in long pieces.
	copied int

	// emailStart and emailEnd enclose the next email address. Both are nextLine if the line has no more.
	emailStart, emailEnd, nextLine int
	// closingQuote is the position after the quote that ends the quotation being read.
	closingQuote int
	// urlEnd is the position after the last URL, and pathEnd that of its query, if it has one.
	urlEnd, pathEnd int
	// codeEnd is the position after the last code, or zero.
	codeEnd int
	// inDump is set while a field of a dump is read, and sawTrace once a stack trace has ended the reading.
	inDump, sawTrace bool

	// These fields say how far a search has failed. No search is repeated, which keeps the time linear.
	noBase64Before, noCloserBefore int
	noQuoteBefore                  [len(quotes)]int

	lastAsked precedingWord
	out       output
}

// scan writes the pattern of text[i:end].
func (s *scanner) scan(i, end int) {
	text := s.text[:end]
	s.copied = i
	for i < end {
		if i >= s.emailStart {
			i = s.email(i)
			continue
		}
		i = skipProse(text[:min(end, s.emailStart)], i)
		switch {
		case i == end || i == s.emailStart:
		case is(text, i, inToken):
			next, has := run(text, i, inToken)
			i = s.token(i, next, has)
		default:
			i = s.punctuation(i, end)
		}
	}
	s.keepUpTo(end)
}

// skipProse skips ordinary words in small letters, and the spaces and marks between them.
// Most of an error is such prose, which no rule applies to.
func skipProse(text string, i int) int {
	for uint(i) < uint(len(text)) {
		start := i
		var has, next class
		for ; uint(i) < uint(len(text)); i++ {
			if next = classes[text[i]]; next&lower == 0 {
				break
			}
			has |= next
		}
		if i > start && (has&notHex == 0 || i-start >= longWord || next&(inToken|inBase64) != 0) {
			return start
		}
		switch following := at(text, i+1); at(text, i) {
		case ' ':
			if following <= ' ' {
				return i
			}
		case ':', ',':
			if following != ' ' {
				return i
			}
		case '.', ')', '=', ']', '<', '>':
		default:
			return i
		}
		i++
	}
	return i
}

// punctuation reads what starts with a byte that is no part of a token. It always advances.
func (s *scanner) punctuation(i, end int) int {
	next := i
	switch c := s.text[i]; c {
	case '"', '\'', '`', '\\':
		next = s.quotation(i, end)
	case '{':
		next = s.dump(i, end)
	case '[', '(':
		next = s.bracket(i, end)
	case ':':
		next = s.colon(i, end)
	case '?', '#':
		if i == s.pathEnd && i < s.urlEnd {
			next = s.drop(i, s.urlEnd)
		}
	case '/':
		if i < s.urlEnd {
			next = s.escapedSegment(i)
		} else {
			next = s.base64(i)
		}
	case '+':
		if next = s.base64(i); next == i {
			next = s.signed(i, 1)
		}
	case '$':
		next = s.signed(i, 1)
	case ';':
		next = s.semicolon(i)
	case '\n':
		if !s.inDump {
			return s.newLine(i)
		}
		fallthrough
	default:
		if c <= ' ' || c > '~' {
			return s.unusual(i)
		}
	}
	return max(next, i+1)
}

// unusual reads a character that is not visible ASCII. Whatever is not visible becomes a single space.
func (s *scanner) unusual(i int) int {
	r, size := utf8.DecodeRuneInString(s.text[i:])
	switch {
	case r == utf8.RuneError:
		s.drop(i, i+size)
		s.out.write("\uFFFD")
	case r == ' ' || !unicode.IsPrint(r):
		end := i + size
		for at(s.text, end) == ' ' {
			end++
		}
		s.drop(i, end)
		s.out.space()
		return end
	case strings.ContainsRune(currencySigns, r):
		return max(s.signed(i, size), i+size)
	}
	return i + size
}

// keepUpTo copies the text that has not been dealt with, up to end.
func (s *scanner) keepUpTo(end int) {
	if end > s.copied {
		s.out.write(s.text[s.copied:end])
		s.copied = end
	}
}

// drop leaves text[start:end] out of the pattern, and returns end.
func (s *scanner) drop(start, end int) int {
	s.keepUpTo(start)
	s.copied = max(s.copied, end)
	return end
}

// replace puts a placeholder in the place of text[start:end], and returns end.
func (s *scanner) replace(start, end int, with placeholder) int {
	s.drop(start, end)
	s.out.place(with)
	return end
}
