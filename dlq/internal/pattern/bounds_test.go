package pattern

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/text"
)

func TestALongErrorKeepsItsStartAndItsRootCause(t *testing.T) {
	for _, wrappers := range []int{30, 90, 1000} {
		chain := strings.Repeat("call the café: ", wrappers)
		pattern := of("charge order 17: " + chain + "i/o timeout")
		require.Regexp(t, `^charge order <id>: call .* … .*café: i/o timeout$`, pattern)
		require.LessOrEqual(t, len(pattern), maxLength)
		require.Equal(t, pattern, of("charge order 7f3a9c1e7f3a9c1e: "+chain+"i/o timeout"))
	}
}

func TestWhereTheQueueCutsAnErrorDoesNotChangeItsPattern(t *testing.T) {
	for start, rest := range map[string]string{
		"order <id>: item <id> is out of stock": strings.Repeat("item 4 is out of stock\n", 200),
		"order <id>: cannot parse <value>":      `cannot parse "` + strings.Repeat("some text ", 300),
		"order <id>: refused {…":                `refused {"items":[` + strings.Repeat(`{"sku":"a"},`, 300),
		"order <id>: call the café: call":       strings.Repeat("call the café: ", 300),
	} {
		patterns := map[string]bool{}
		for length := range 40 {
			pattern := of(text.Cut("order 1"+strings.Repeat("0", length)+": "+rest, format.MaxError))
			require.True(t, strings.HasPrefix(pattern, start), pattern)
			patterns[pattern] = true
		}
		require.Len(t, patterns, 1)
	}
}

func FuzzAPatternIsOneShortLine(f *testing.F) {
	for _, seed := range []string{
		"", "\xff\x00\u2028", `Get "http://u:p@h:1/a/7?x=y": read [::1]:5->1.2.3.4:5: a@b.c 'x' \"y\" {"error":"z 1","s":'`,
		"Key (a)=(b\n2 errors occurred:\n\t* Mon, 02 Jan 2006 15:04:05 GMT; -$1m2.5s O[a=1] ab+/Cd==\n\tat a.B(C)",
		strings.Repeat("é word; 7 ", 300) + "…", strings.Repeat("語", 700),
	} {
		f.Add(seed)
	}
	for _, errorTexts := range recordedFaults(f) {
		f.Add(errorTexts[0])
	}
	f.Fuzz(func(t *testing.T, errorText string) {
		pattern := of(errorText)
		require.LessOrEqual(t, len(pattern), maxLength)
		require.True(t, utf8.ValidString(pattern), "%q", pattern)
		require.False(t, strings.ContainsFunc(pattern, func(r rune) bool { return !unicode.IsPrint(r) }), "%q", pattern)
		require.Equal(t, "before "+pattern, string(Append([]byte("before "), errorText)))
	})
}

var benchmarks = []struct{ name, text string }{
	{"words", "charge the order: the payment provider has declined the card, because the account does not have enough funds for order 17"},
	{"network", `charge order 550e8400-e29b-41d4-a716-446655440000: Post "https://bank.example.com/v1/pay": dial tcp 10.0.3.7:443: i/o timeout`},
	{"SQL", `save order 48213: ERROR: duplicate key value violates unique constraint "orders_customer_reference_key" (SQLSTATE 23505)`},
	{"dense", "refund ch_3NxKq2LkdIwHu7ix0abc of 12.50 EUR for jane@example.com at 2026-03-01T10:00:00Z: status 503 after 3 attempts in 1.2s"},
	{"Java", "java.lang.IllegalStateException: order 48213 is closed" + strings.Repeat("\n\tat java.base@17/com.example.shop.Listener.onOrder(Listener.java:42)", 150)},
}

func BenchmarkAppend(b *testing.B) {
	for _, c := range benchmarks {
		b.Run(c.name, func(b *testing.B) {
			dst := make([]byte, 0, maxLength)
			for b.Loop() {
				Append(dst, c.text)
			}
		})
	}
}
