package pattern

import (
	"strings"
	"unicode/utf8"
)

// storedLength is the length at which the queue cuts an error that it stores.
const storedLength = 2048

// traceStarts are the starts of lines at which a stack trace begins, after their indentation.
var traceStarts = []string{"goroutine ", "Caused by: ", "Suppressed: ", "Traceback (", `File "`, "... "}

// exceptionSuffixes end the names of exception classes.
var exceptionSuffixes = []string{"Exception", "Error", "Throwable"}

// wasCut reports whether the queue has cut the error.
func (s *scanner) wasCut() bool {
	return len(s.text) > storedLength-utf8.UTFMax && strings.HasSuffix(s.text, "…")
}

// newLine goes on to the next line, as a new part. A stack trace ends the reading, unread.
// So does the line of another exception, which only wraps the one on the first line.
func (s *scanner) newLine(i int) int {
	s.keepUpTo(i)
	s.endPart()
	start := s.skipIndent(i)
	if rest := s.text[start:]; startsTrace(rest) || namesException(rest) && namesException(s.text) {
		s.sawTrace = true
		return s.drop(i, len(s.text))
	}
	return s.drop(i, start)
}

// semicolon ends a part, because some libraries join errors on one line.
func (s *scanner) semicolon(i int) int {
	if at(s.text, i+1) != ' ' || s.inDump {
		return i
	}
	s.keepUpTo(i)
	s.endPart()
	return s.drop(i, i+len("; "))
}

// endPart ends a part, without the heading of a list of errors, which only counts them.
func (s *scanner) endPart() {
	if s.out.length == s.out.partStart {
		return
	}
	s.out.trim(' ')
	if s.out.trimSuffix("<n> errors occurred:") || s.out.trimSuffix("<n> error occurred:") {
		return
	}
	if s.out.length > s.out.partStart && s.out.buffer[s.out.length-1] == ':' {
		s.out.space() // What a colon announces is on the next line.
		return
	}
	s.out.endPart()
}

// skipIndent skips empty lines, indentation and a list's bullet.
func (s *scanner) skipIndent(i int) int {
	for i < len(s.text) && s.text[i] <= ' ' {
		i++
	}
	if fits(s.text[i:], "* ") || fits(s.text[i:], "- ") {
		i += len("* ")
	}
	return i
}

// startsTrace reports whether the first line of rest belongs to a stack trace.
func startsTrace(rest string) bool {
	for _, start := range traceStarts {
		if strings.HasPrefix(rest, start) {
			return true
		}
	}
	line, below, _ := strings.Cut(rest, "\n")
	if frame, ok := strings.CutPrefix(line, "at "); ok {
		// Jackson's "at [Source: …" and "at least one" are no frames.
		name, _, _ := strings.Cut(frame, "(")
		return at(frame, 0) != '[' && (strings.Contains(name, ".") && !strings.Contains(name, " ") || strings.Contains(frame, ".js:") || strings.Contains(frame, ".cs:"))
	}
	// A frame of Go is a function's name, above an indented file.
	file, _, _ := strings.Cut(below, "\n")
	return at(file, 0) == '\t' && strings.Contains(file, ".go:") && !strings.Contains(line, ": ")
}

// namesException reports whether text starts with the name of an exception's class, as in "java.io.IOException: …".
func namesException(text string) bool {
	text = text[:min(len(text), maxLength)]
	end := skip(text, 0, inToken)
	for (at(text, end) == '.' || at(text, end) == '$') && is(text, end+1, letter) {
		end = skip(text, end+1, inToken)
	}
	if c := at(text, end); c != ':' && c != '\n' && c != '\r' && c != 0 {
		return false
	}
	outer, _, _ := strings.Cut(text[:end], "$")
	for _, suffix := range exceptionSuffixes {
		if len(outer) > len(suffix) && strings.HasSuffix(outer, suffix) {
			return true
		}
	}
	// A class may have any name, but only a class is a capitalised word after two packages.
	return strings.Count(outer, ".") >= 2 && is(outer, 0, lower) && is(outer, strings.LastIndexByte(outer, '.')+1, upper)
}
