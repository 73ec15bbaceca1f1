package pattern

// isOdd reports whether a token is taken for random. A doubtful one is, the more so the longer it is:
// an id that stays makes a cause of its own, while a name that is replaced is at least replaced every time.
func isOdd(token string, has class) bool {
	if has&letter != letter {
		return oddness(token, has) > 0
	}
	return oddness(token, has) > -max(0, len(token)-10)/2
}

// oddness says how much likelier it is that a token was drawn at random than that a person made it up, in bits.
// It is far below zero for IllegalStateException, and far above zero for kQzXbRwPfLmT.
// It adds up how surprising each character is in a name, and takes off how surprising any character is in an id.
func oddness(token string, has class) int {
	const inMixedID, inSingleCaseID = 6, 5
	perCharacter, mixed := inSingleCaseID, has&letter == letter
	if mixed {
		perCharacter = inMixedID
	}
	bits := 0
	earlier, last := joiner, joiner
	for i := range len(token) {
		this := classes[token[i]] & (letter | digit | joiner)
		if this == upper && !mixed {
			this = lower
		}
		switch {
		case this == lower && last&letter != 0:
			bits += int(letterPairs[token[i-1]|0x20-'a'][token[i]|0x20-'a'])
			if earlier == upper && last == upper {
				bits += 2 // An acronym ends here.
			}
		case this == upper && last == lower && earlier != lower:
			bits += 10 // A word of one or two letters ends here.
		case this == upper && last == upper && earlier != upper:
			bits += 9 // An acronym starts here.
		case this == digit && last != digit, this == lower && last == digit:
			bits += 10
		case this == upper && last == lower:
			bits += 7
		case this == upper && last != joiner, this == 0:
			bits += 6
		default:
			bits += 5
		}
		bits -= perCharacter
		earlier, last = last, this
	}
	return bits
}

// letterPairs says how surprising it is in English that the column's letter follows the row's, in bits and at most 12.
// The pairs were counted in the words of the comments of Go's standard library.
var letterPairs = [26][26]uint8{
	{12, 5, 4, 4, 11, 7, 5, 11, 5, 11, 6, 3, 5, 3, 12, 5, 11, 3, 4, 2, 6, 6, 8, 8, 6, 10},               // a
	{3, 7, 7, 8, 3, 11, 11, 12, 3, 5, 9, 2, 9, 10, 4, 8, 12, 5, 4, 6, 3, 8, 10, 12, 5, 12},              // b
	{3, 12, 5, 9, 3, 10, 8, 3, 5, 12, 4, 5, 8, 11, 2, 9, 8, 5, 7, 3, 5, 11, 12, 12, 7, 12},              // c
	{4, 11, 8, 4, 1, 8, 8, 10, 2, 7, 11, 5, 8, 7, 4, 9, 10, 5, 4, 8, 4, 8, 9, 11, 6, 10},                // d
	{4, 8, 4, 3, 5, 6, 6, 9, 7, 10, 10, 5, 5, 3, 8, 5, 7, 3, 3, 4, 8, 6, 7, 5, 8, 12},                   // e
	{4, 12, 8, 8, 3, 4, 11, 12, 2, 12, 12, 4, 8, 11, 3, 9, 12, 4, 6, 5, 4, 12, 10, 12, 6, 12},           // f
	{4, 12, 7, 11, 2, 8, 5, 4, 3, 12, 10, 5, 7, 3, 3, 9, 12, 3, 4, 6, 4, 8, 12, 12, 8, 8},               // g
	{2, 12, 10, 8, 2, 11, 12, 12, 3, 12, 12, 8, 6, 9, 3, 9, 12, 5, 7, 4, 5, 12, 11, 12, 7, 12},          // h
	{5, 6, 4, 5, 5, 5, 5, 12, 12, 11, 8, 4, 4, 2, 3, 6, 10, 5, 4, 3, 12, 5, 12, 7, 12, 6},               // i
	{3, 12, 12, 12, 2, 12, 12, 12, 6, 12, 12, 12, 12, 12, 3, 6, 12, 12, 4, 12, 2, 12, 12, 12, 12, 12},   // j
	{4, 8, 8, 7, 1, 7, 6, 12, 3, 12, 9, 7, 7, 4, 8, 7, 9, 12, 3, 7, 6, 12, 7, 12, 7, 12},                // k
	{3, 8, 8, 5, 2, 8, 8, 10, 3, 12, 9, 3, 10, 9, 3, 8, 12, 9, 5, 5, 5, 7, 9, 12, 3, 11},                // l
	{2, 5, 8, 8, 2, 10, 12, 10, 3, 12, 8, 7, 5, 8, 4, 3, 12, 11, 5, 8, 4, 12, 12, 12, 10, 12},           // m
	{4, 9, 4, 3, 3, 6, 2, 10, 4, 10, 6, 7, 7, 6, 4, 8, 10, 9, 3, 2, 6, 6, 9, 12, 7, 11},                 // n
	{7, 6, 4, 5, 7, 6, 6, 12, 6, 12, 6, 5, 4, 2, 5, 4, 12, 3, 5, 4, 4, 5, 5, 8, 10, 11},                 // o
	{3, 12, 8, 7, 3, 10, 9, 6, 4, 12, 9, 3, 9, 12, 3, 4, 12, 3, 5, 4, 5, 12, 10, 12, 6, 12},             // p
	{12, 12, 12, 12, 12, 12, 12, 12, 12, 12, 12, 6, 12, 12, 12, 12, 12, 6, 6, 8, 1, 12, 12, 12, 12, 12}, // q
	{3, 8, 6, 5, 2, 7, 6, 9, 3, 12, 6, 7, 5, 5, 3, 8, 12, 5, 4, 4, 5, 6, 7, 12, 5, 12},                  // r
	{5, 10, 5, 10, 2, 8, 10, 4, 3, 12, 7, 6, 7, 8, 5, 4, 9, 9, 4, 2, 4, 12, 7, 12, 5, 10},               // s
	{4, 11, 6, 9, 2, 8, 9, 3, 2, 12, 12, 6, 8, 10, 4, 7, 12, 4, 4, 5, 5, 12, 7, 10, 5, 10},              // t
	{5, 5, 4, 6, 4, 6, 6, 12, 5, 12, 11, 3, 4, 2, 7, 5, 12, 3, 3, 3, 12, 12, 12, 8, 12, 8},              // u
	{3, 10, 9, 10, 1, 9, 12, 12, 3, 12, 12, 12, 10, 12, 5, 10, 12, 10, 10, 12, 10, 9, 12, 12, 10, 10},   // v
	{3, 12, 9, 8, 3, 12, 8, 3, 2, 12, 10, 6, 8, 4, 3, 9, 12, 3, 5, 8, 12, 12, 7, 12, 10, 12},            // w
	{4, 12, 4, 12, 3, 9, 8, 7, 3, 12, 12, 12, 8, 12, 7, 2, 12, 9, 9, 2, 9, 8, 12, 8, 7, 12},             // x
	{8, 7, 5, 7, 5, 12, 9, 9, 4, 12, 12, 4, 4, 3, 5, 2, 12, 5, 2, 4, 12, 12, 6, 12, 12, 9},              // y
	{3, 12, 12, 8, 1, 12, 12, 12, 3, 12, 12, 8, 12, 7, 4, 7, 12, 12, 7, 12, 8, 12, 8, 12, 7, 5},         // z
}
