package pattern

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

const (
	digits   = "0123456789"
	capitals = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	smalls   = "abcdefghijklmnopqrstuvwxyz"
	hex      = digits + "abcdef"
	base62   = digits + capitals + smalls
	podName  = "bcdfghjklmnpqrstvwxz2456789"
)

// shape makes random values of one kind.
type shape struct {
	name string
	draw func(*rand.Rand) string
}

// spelled makes values in which each # of a layout is a character of the alphabet.
func spelled(name, layout, alphabet string) shape {
	return shape{name, func(r *rand.Rand) string {
		value := []byte(layout)
		for i, c := range value {
			if c == '#' {
				value[i] = alphabet[r.IntN(len(alphabet))]
			}
		}
		return string(value)
	}}
}

func hashes(n int) string { return strings.Repeat("#", n) }

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomBytes(r *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return b
}

// sureShapes are recognised whatever their characters are.
var sureShapes = []shape{
	spelled("UUID", "########-####-4###-a###-############", hex),
	spelled("UUID in capitals", "########-####-4###-A###-############", strings.ToUpper(hex)),
	spelled("ULID", "01"+hashes(24), "0123456789ABCDEFGHJKMNPQRSTVWXYZ"),
	spelled("short hex", hashes(7), hex),
	spelled("hex of letters", hashes(8), "abcdef"),
	spelled("hex of digits", hashes(8), digits),
	spelled("hex after a word", "order-"+hashes(8), hex),
	spelled("hex after capitals", "ORD-"+hashes(8), hex),
	spelled("ObjectId", hashes(24), hex),
	spelled("order number", "ORD-202#-######", digits),
	spelled("IBAN", "DE"+hashes(20), digits),
	spelled("printed IBAN", "GB## NWBK #### #### #### ##", digits),
	spelled("MAC address", "##:##:##:##:##:##", hex),
	spelled("email", "j###.##+#@example.com", smalls+digits),
	{"number", func(r *rand.Rand) string {
		return strconv.Itoa(oneOf(r, 0, 404, 503, 1062, 23505, r.IntN(100), r.IntN(1000), r.Int()))
	}},
	{"amount", func(r *rand.Rand) string {
		return fmt.Sprintf(oneOf(r, "%v", "%.2f", "%.0f", "$%.2f", "%+.1f", "1,%06.2f"), oneOf(r, 1, -1, 1e22, 1e-9)*r.Float64()*1000)
	}},
	{"duration", func(r *rand.Rand) string {
		return (time.Duration(r.IntN(2000)-100) * oneOf(r, 1, time.Microsecond, time.Millisecond, time.Second, time.Minute)).String()
	}},
	{"time", func(r *rand.Rand) string {
		zone := oneOf(r, time.UTC, time.FixedZone("CEST", 7200), time.FixedZone("-03", -10800))
		return time.Unix(r.Int64N(4e9), r.Int64N(1e9)).In(zone).Format(oneOf(r,
			time.ANSIC, time.UnixDate, time.RubyDate, time.RFC822, time.RFC850, time.RFC1123, time.RFC1123Z, time.RFC3339, time.RFC3339Nano,
			time.Kitchen, time.StampMilli, time.DateTime, time.DateOnly, time.TimeOnly, "1/2/2006", "02.01.2006 15:04", "2 January 2006",
			"Jan 2, 2006 3:04 PM", "02/Jan/2006:15:04:05 -0700", "2006-01-02 15:04:05.999999999 -0700 MST"))
	}},
	{"address", func(r *rand.Rand) string {
		b := randomBytes(r, oneOf(r, 4, 16))
		clear(b[r.IntN(len(b)) : len(b)-1])
		b[0] |= b[len(b)-1]&1 ^ 1 // A bare "::" is punctuation.
		ip, _ := netip.AddrFromSlice(b)
		return oneOf(r, ip.String(), netip.AddrPortFrom(ip, uint16(r.Uint32())).String())
	}},
}

// likelyShapes can by chance spell something like a word, and then cannot be recognised.
var likelyShapes = []shape{
	spelled("KSUID", "2"+hashes(26), base62),
	spelled("base62", hashes(22), base62),
	spelled("base62 of letters", hashes(22), capitals+smalls),
	spelled("short base62", hashes(12), base62),
	spelled("Stripe", "ch_"+hashes(24), base62),
	spelled("Stripe customer", "cus_"+hashes(14), base62),
	spelled("base62 after a word", "order_"+hashes(16), base62),
	spelled("nanoid", hashes(21), base62+"-_"),
	spelled("cuid", "c"+hashes(24), digits+smalls),
	spelled("pod", "payments-##########-#####", podName),
	spelled("daemon's pod", "payments-#####", podName),
	{"base64", func(r *rand.Rand) string {
		return base64.StdEncoding.EncodeToString(randomBytes(r, oneOf(r, 16, 18, 32)))
	}},
}

// templates are errors with a place for a value, in the surroundings that values have.
var templates = []string{
	"%s", "order %s not found", "charge %s: card declined", "no stock for %s.", "load (id=%s, shop=main): status 503",
	"java.lang.IllegalStateException: order [%s] is closed", `order "%s" is closed`, `lock key "%s" is held`,
	`declined: {"message":"order %s is closed"}`, "item %[1]s is gone\nitem %[1]s is gone",
}
