// Package show prepares other people's bytes for the command and the console, so that both show them alike.
package show

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line returns other people's bytes as one line that a terminal or a browser only shows:
// control characters, those that reorder text, and invalid UTF-8 are written as escapes.
func Line[T string | []byte](text T) string { return escape(string(text), "") }

// Text is Line, but keeps newlines and tabs.
func Text[T string | []byte](text T) string { return escape(string(text), "\n\t") }

func escape(text, keep string) string {
	var safe strings.Builder
	for text != "" {
		plain := 0
		for plain < len(text) && ' ' <= text[plain] && text[plain] <= '~' {
			plain++
		}
		if plain > 0 {
			safe.WriteString(text[:plain])
			text = text[plain:]
			continue
		}
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) || strings.ContainsRune(keep, r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		}
		text = text[size:]
	}
	return safe.String()
}

// Cell is Line, cut to width characters, and "-" for nothing.
func Cell[T string | []byte](text T, width int) string {
	line := []rune(Line(text[:min(len(text), 4*(width+1))]))
	switch {
	case len(line) == 0:
		return "-"
	case len(line) > width:
		return string(line[:width-1]) + "…"
	}
	return string(line)
}

var javaPackage = regexp.MustCompile(`\b(?:[a-z]\w*\.){2,}([A-Z][\w$]*(?:Exception|Error))\b`)

// WithoutPackages shortens the names of Java's exceptions, whose packages would fill a column.
func WithoutPackages(text string) string { return javaPackage.ReplaceAllString(text, "$1") }
