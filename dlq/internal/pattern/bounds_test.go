package pattern

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzAPatternIsOneShortLine(f *testing.F) {
	for _, seed := range []string{
		"", "\xff\x00\u2028", `Get "http://u:p@h:1/a/7?x=y": read [::1]:5->1.2.3.4:5: a@b.c 'x' \"y\" {"error":"z 1","s":'`,
		"Key (a)=(b\n2 errors occurred:\n\t* Mon, 02 Jan 2006 15:04:05 GMT; -$1m2.5s O[a=1] ab+/Cd==\n\tat a.B(C)",
		strings.Repeat("é word; 7 ", 300) + "…", strings.Repeat("語", 700),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, errorText string) {
		pattern := of(errorText)
		require.LessOrEqual(t, len(pattern), maxLength)
		require.True(t, utf8.ValidString(pattern), "%q", pattern)
		require.False(t, strings.ContainsFunc(pattern, func(r rune) bool { return !unicode.IsPrint(r) }), "%q", pattern)
		require.Equal(t, "before "+pattern, string(Append([]byte("before "), errorText)))
	})
}
