// Package text shortens what people and errors have said, for the records that store it.
package text

import (
	"strings"
	"unicode/utf8"
)

// Cut returns text as valid UTF-8 of at most limit bytes, ending in "…" if some is left out.
func Cut(text string, limit int) string {
	const more = "…"
	if text = strings.ToValidUTF8(text, string(utf8.RuneError)); len(text) <= limit {
		return text
	}
	if limit <= len(more) {
		return ""
	}
	return strings.ToValidUTF8(text[:limit-len(more)], "") + more
}
