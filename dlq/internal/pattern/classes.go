package pattern

// class is a set of facts about a byte. The class of a token is the union of its bytes' classes.
type class uint8

const (
	lower class = 1 << iota
	upper
	digit
	joiner   // - and _
	notHex   // a letter after f
	inBase64 // + and /, which base64 has besides letters and digits
	gap      // punctuation that may lie between a word and the value that it announces

	letter       = lower | upper
	alphanumeric = letter | digit
	// A token is a run of these bytes, such as "order", "ORD-17" or "user_id".
	inToken = alphanumeric | joiner
)

var classes = func() (table [256]class) {
	for bytes, c := range map[string]class{
		"abcdef": lower, "ghijklmnopqrstuvwxyz": lower | notHex,
		"ABCDEF": upper, "GHIJKLMNOPQRSTUVWXYZ": upper | notHex,
		"0123456789": digit, "-_": joiner, "+/": inBase64, `:= [("'\#`: gap,
	} {
		for _, b := range []byte(bytes) {
			table[b] = c
		}
	}
	return table
}()

// at returns text[i], or zero if i is outside the text.
func at(text string, i int) byte {
	if uint(i) < uint(len(text)) {
		return text[i]
	}
	return 0
}

// is reports whether text[i] exists and has any of the classes in c.
func is(text string, i int, c class) bool { return classes[at(text, i)]&c != 0 }

func isHex(text string, i int) bool { return is(text, i, alphanumeric) && !is(text, i, notHex) }

// skip returns the first position from i on whose byte has none of the classes in c.
func skip(text string, i int, c class) int {
	for i < len(text) && classes[text[i]]&c != 0 {
		i++
	}
	return i
}

// run is skip, and also returns the class of what it has skipped.
func run(text string, i int, c class) (end int, has class) {
	for ; i < len(text) && classes[text[i]]&c != 0; i++ {
		has |= classes[text[i]]
	}
	return i, has
}

// fits reports whether text starts with a shape, in which 0 stands for any digit.
func fits(text, shape string) bool {
	if len(text) < len(shape) {
		return false
	}
	for i := range len(shape) {
		if text[i] != shape[i] && (shape[i] != '0' || classes[text[i]] != digit) {
			return false
		}
	}
	return true
}
