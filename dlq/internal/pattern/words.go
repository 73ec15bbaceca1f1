package pattern

import "strings"

// role is a set of things that a word says about itself or its neighbours.
type role uint16

const (
	term              role = 1 << iota // It stays, though it looks like an id.
	vendor                             // It starts a vendor's codes.
	currency                           // It varies with an amount.
	beforeCode                         // A code follows.
	beforeBareCode                     // A code follows, unless a colon does: "Error 1062", but "error: 17 is closed".
	beforePaymentCode                  // A payment network's code may follow: "return R01", "reject AC04" or "declined (51)".
	beforeStatus                       // An HTTP status may follow.
	comparison                         // An HTTP status may follow, if one is spoken of.
	kindOfData                         // The "code" that follows is data.
	beforeQuantity                     // A quantity follows.
	unit                               // A quantity precedes.
	beforeName                         // The quotation that follows is a name in a schema, and stays as it is.
	beforeText                         // The quotation that follows is a name or a message, which may have ids in it.
	afterText                          // The quotation that precedes is a name.
	tellingField                       // A field of this name, in a dump, says what has gone wrong.
)

// vocabulary lists the words of each role, in small letters and without - and _.
var vocabulary = map[role]string{
	term: `int8 int16 int32 int64 int128 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128
		int2 int4 float4 float8 i32 i64 u32 u64 varchar2 fixed32 fixed64 sint32 sint64 proto2 proto3
		utf8 utf16 utf32 utf8mb3 utf8mb4 latin1 iso88591 iso8601 iso4217 rfc3339 rfc1123 base32 base58 base62 base64 e164 uuid4
		md5 sha1 sha224 sha256 sha384 sha512 crc32 crc32c aes128 aes256 hs256 rs256 es256 ed25519 p256 lz4
		x509 pkcs1 pkcs7 pkcs8 pkcs12 asn1 oauth2 tlsv1 sslv3 tls12 tls13 2fa 3ds scramsha256 scramsha512
		http1 http2 http3 h2 h2c ipv4 ipv6 ip4 ip6 tcp4 tcp6 udp4 udp6 socks5 4xx 5xx
		s3 ec2 k8s route53 db2 sqlite3 neo4j log4j slf4j resilience4j r2dbc psycopg2 boto3 urllib3 python3 amqp091 auth0 i18n
		amd64 arm64 line1 line2 line3 address1 address2 last4 e11000 e11001 facade decade
		sqlstate`,
	vendor: `ora pls tns sql err hhh hv arjuna amq amqj jms mqrc aadsts pgrst dpy ksql`,
	currency: `usd eur gbp jpy chf cad aud nzd cny hkd sgd inr krw sek nok dkk pln czk huf ron brl mxn zar aed ils
		thb idr myr ngn uah`,
	beforeCode: `code status statuscode httpstatus httpcode httpstatuscode responsecode responsestatus errorcode errcode
		errornumber errno exitcode exitstatus returncode resultcode reasoncode declinecode vendorcode grpcstatus rc
		sqlstate sqlcode state signal`,
	beforeBareCode:    `error err msg exit alert`,
	beforePaymentCode: `return returned reject rejected decline declined reason`,
	beforeStatus: `http https returned returns responded replied answered response with error err received upstream
		gateway api server failed`,
	comparison: `got want wanted expected was but a`,
	kindOfData: `zip postal post area country promo promotion coupon discount voucher gift product item article sku bar
		tracking booking verification confirmation invite referral access sort bank branch customer store`,
	beforeQuantity: `amount balance total sum price quantity count size length len capacity limit max maximum min minimum
		than exceeds needs need have only after attempt retry line column position offset index range partition port
		version generation epoch got want expected actual available requested at number timeout least most begin end byte entry localhost`,
	unit: `byte bytes bits kb mb gb kib mib ms millis milliseconds second seconds minute minutes hours days error errors
		attempt attempts retries tries times row rows item items records messages results characters cents redirects`,
	beforeName: `column constraint field property attribute parameter param argument index`,
	beforeText: `missing keyerror table relation key schema database collection topic queue bucket class type enum function method
		bean service host header variable setting tag operator sequence view element template invoke because of
		desc description message msg error err reason cause said says detail code status occurred panic exec
		declinecode reasoncode errorcode errcode returncode resultcode responsecode`,
	afterText: `tag field column property header parameter attribute constraint table method command`,
	tellingField: `error errors err code errorcode errortype errormessage errordescription declinecode statuscode status
		message msg reason title field s interpolatedmessage propertypath`,
}

// longestKnown is the length of the longest word that is looked up.
const longestKnown = 20

// known is the vocabulary as a hash table with linear probing. A map would take a fifth of all the time of Append.
var known = func() (table [1 << knownBits]knownWord) {
	for r, words := range vocabulary {
		for word := range strings.FieldsSeq(words) {
			folded := fold(word)
			i := folded.slot()
			for table[i].role != 0 && table[i].word != folded {
				i = (i + 1) % len(table)
			}
			table[i].word = folded
			table[i].role |= r
		}
	}
	return table
}()

type knownWord struct {
	word foldedWord
	role role
}

// knownBits leaves most of the table free, so that a search soon ends.
const knownBits = 11

// roleOf returns the roles of a token, however it is spelled: StatusCode, status_code or STATUS-CODE.
func roleOf(token string) role {
	if len(token) > longestKnown || !is(token, 0, alphanumeric) {
		return 0
	}
	folded := fold(token)
	i := folded.slot()
	for known[i].role != 0 && known[i].word != folded {
		i = (i + 1) % len(known)
	}
	return known[i].role
}

// foldedWord holds the letters and digits of a word of up to longestKnown bytes, six bits each and without case.
type foldedWord struct{ high, low uint64 }

func fold(word string) (f foldedWord) {
	for i := range len(word) {
		if c := word[i]; classes[c] != joiner {
			// The low five bits are the same in a capital and its small letter. The sixth tells a letter from a digit.
			f.high, f.low = f.high<<6|f.low>>58, f.low<<6|uint64(c&0x1f|c>>1&0x20)
		}
	}
	return f
}

func (f foldedWord) slot() int {
	const goldenRatio = 0x9e3779b97f4a7c15
	return int((f.high ^ f.low) * goldenRatio >> (64 - knownBits))
}
