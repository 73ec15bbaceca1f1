package pattern

import (
	"bytes"
	"unicode/utf8"
)

// placeholder stands in a pattern for something that varies.
type placeholder string

const (
	anID      placeholder = "<id>"
	aNumber   placeholder = "<n>"
	aTime     placeholder = "<time>"
	aDuration placeholder = "<duration>"
	anAddress placeholder = "<address>"
	anEmail   placeholder = "<email>"
	aCurrency placeholder = "<currency>"
	aValue    placeholder = "<value>"
)

const (
	// maxLength is the most bytes in a pattern. A longer one keeps headLength bytes of its start, and its end.
	maxLength  = 300
	headLength = 110
	ellipsis   = " … "
	// partSeparator stands between the parts of a pattern: its lines, and what semicolons separate.
	partSeparator = "; "
)

// output is a pattern that is being written. It has a fixed size, so that it stays on the stack.
type output struct {
	length int
	// partStart is where the current part starts, after its separator.
	partStart int
	// last is the latest placeholder, and lastEnd the position after it.
	last    placeholder
	lastEnd int
	buffer  [3 * maxLength]byte
}

func (o *output) write(text string) {
	for len(text) > len(o.buffer)-o.length {
		text = text[copy(o.buffer[o.length:], text):]
		o.length = len(o.buffer)
		o.forgetMiddle()
	}
	o.length += copy(o.buffer[o.length:], text)
}

// forgetMiddle makes room in a full buffer. What it forgets is too far from both ends to be in the pattern.
func (o *output) forgetMiddle() {
	const from, to = maxLength + utf8.UTFMax, 2 * maxLength
	start, end := runeStart(o.buffer[:], from), runeStart(o.buffer[:], to)
	o.length = start + copy(o.buffer[start:], o.buffer[end:])
	if o.partStart > start {
		o.partStart = max(start, o.partStart-(end-start))
	}
	o.last = ""
}

// space writes a space, unless it would lead a part or follow another.
func (o *output) space() {
	if o.length > o.partStart && o.buffer[o.length-1] != ' ' {
		o.write(" ")
	}
}

// place writes a placeholder. A list of any length gives one placeholder, and so does 1,234.50.
func (o *output) place(p placeholder) {
	if o.endsWith(p) {
		o.length = o.lastEnd
		return
	}
	o.write(string(p))
	o.last, o.lastEnd = p, o.length
}

// endsWith reports whether nothing but a list's separator has been written since a placeholder like p.
func (o *output) endsWith(p placeholder) bool {
	if o.length-o.lastEnd > len(", ") || o.last != p && (!o.last.isPlain() || !p.isPlain()) {
		return false
	}
	switch string(o.buffer[o.lastEnd:o.length]) {
	case "", " ", ",", ", ", ".", ":", "/", "-", "+", "%":
		return true
	}
	return false
}

func (p placeholder) isPlain() bool { return p == anID || p == aNumber }

// trim takes any number of a byte off the end.
func (o *output) trim(c byte) {
	for o.length > 0 && o.buffer[o.length-1] == c {
		o.truncate(o.length - 1)
	}
}

func (o *output) truncate(length int) {
	o.length, o.partStart = length, min(o.partStart, length)
	if o.lastEnd > length {
		o.last = ""
	}
}

// trimSuffix takes a suffix off the current part, and reports whether it was there.
func (o *output) trimSuffix(suffix string) bool {
	start := o.length - len(suffix)
	if start < o.partStart || string(o.buffer[start:o.length]) != suffix {
		return false
	}
	o.truncate(start)
	return true
}

// endPart ends the current part with a separator. It drops a part that an earlier one ends with,
// so that the same error, joined twice or ten times, gives the pattern that it gives alone.
func (o *output) endPart() {
	if o.length == o.partStart {
		return
	}
	o.write(partSeparator)
	if o.partStart > 0 && bytes.Contains(o.buffer[:o.partStart], o.buffer[o.partStart:o.length]) {
		o.truncate(o.partStart)
	}
	o.partStart = o.length
}

func (o *output) appendTo(dst []byte) []byte {
	o.trim(' ')
	o.trim(';')
	pattern := o.buffer[:o.length]
	if len(pattern) <= maxLength {
		return append(dst, pattern...)
	}
	head := pattern[:runeStart(pattern, headLength)]
	tail := pattern[runeStart(pattern, len(pattern)-(maxLength-headLength-len(ellipsis)-utf8.UTFMax)):]
	return append(append(append(dst, bytes.TrimRight(head, " ")...), ellipsis...), bytes.TrimLeft(tail, " ")...)
}

// appendCut is appendTo for an error that has lost its end. Where it was cut depends on the length of its ids,
// so the pattern does without the last part. If that is the only part, the pattern is its start.
func (o *output) appendCut(dst []byte) []byte {
	if o.partStart > 0 {
		o.truncate(o.partStart)
	}
	if o.length <= maxLength {
		return o.appendTo(dst)
	}
	head := o.buffer[:runeStart(o.buffer[:], maxLength-len(ellipsis))]
	return append(append(dst, bytes.TrimRight(head, " ")...), ellipsis[:len(ellipsis)-1]...)
}

// runeStart returns the start of the character that text[i] belongs to.
func runeStart(text []byte, i int) int {
	for i > 0 && !utf8.RuneStart(text[i]) {
		i--
	}
	return i
}
