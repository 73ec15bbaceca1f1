package pattern

import "strings"

const (
	// shortestRandom is the length from which letters alone may be an id, if they are a to f or have capitals among them.
	shortestRandom = 6
	// longWord is the length from which small letters alone can be told from a word.
	longWord = 12
	// shortestPrefix is the length from which a word before an id stays. A random id may well start with "abc-".
	shortestPrefix = 4
)

// isRandom reports whether a token without digits is an id all the same.
func isRandom(token string, has class) bool {
	if len(token) < shortestRandom {
		return false
	}
	if has&joiner != 0 {
		for i := 0; i < len(token); i++ {
			end, segment := run(token, i, letter)
			if isRandom(token[i:end], segment) || i > 0 && end == len(token) && isPodSuffix(token[i:]) {
				return true
			}
			i = end
		}
		return has&letter == letter && isOdd(token, has)
	}
	if has&notHex == 0 && has != letter {
		return roleOf(token)&term == 0
	}
	if has&upper == 0 || skip(token, 1, lower) == len(token) {
		return len(token) >= longWord && oddness(token, lower) > 0
	}
	return roleOf(token) == 0 && isOdd(token, has)
}

// isPodSuffix reports whether a segment is what Kubernetes ends a pod's name with: five letters and no vowel.
func isPodSuffix(segment string) bool {
	return len(segment) == 5 && skip(segment, 0, lower) == 5 && !strings.ContainsAny(segment, "aeiouy") && segment != "https"
}

// isName reports whether a token with digits and letters is a name, such as utf-8, orders_v2 or AmazonS3Exception.
func isName(token string, has class) bool {
	if len(token) <= longestKnown && (roleOf(token)&term != 0 || isVendorCode(token)) {
		return true
	}
	if has&notHex == 0 {
		return false
	}
	for i := 0; i < len(token); i++ {
		end, segment := run(token, i, alphanumeric)
		if segment&digit != 0 && !isTerm(token[i:end]) && !isCamelCase(token[i:end], segment) {
			return false
		}
		i = end
	}
	return len(token) < longWord || oddness(token, has) < 0
}

// isTerm reports whether a segment is a known word with digits in it, or the version of an API.
func isTerm(segment string) bool {
	if at(segment, 0) == 'v' && is(segment, 1, digit) {
		end := skip(segment, 1, digit)
		rest := segment[end:]
		return end <= len("v10") && (rest == "" || fits(rest, "alpha") || fits(rest, "beta"))
	}
	return is(segment, 0, letter) && roleOf(segment)&term != 0
}

// isCamelCase reports whether a segment is made of words, with a term's digits among them.
func isCamelCase(segment string, has class) bool {
	if has&letter != letter || !is(segment, 0, letter) {
		return false
	}
	const clearlyWords = -8
	if !is(segment, len(segment)-1, digit) {
		return oddness(segment, has) < clearlyWords
	}
	// ParseInt64 is a name, and Customer64 is not.
	last := len(segment) - 1
	for last > 0 && !is(segment, last, upper) {
		last--
	}
	return last >= shortestPrefix && isTerm(segment[last:]) && oddness(segment[:last], letter) < 0
}

// wordsBeforeID returns the length of the words that an id starts with, such as "payments-" in a pod's name.
func wordsBeforeID(token string, has class) int {
	length := 0
	for has&joiner != 0 {
		end, segment := run(token, length, lower)
		if !is(token, end, joiner) || !isWord(token[length:end], segment) {
			break
		}
		length = end + 1
	}
	if length == len(token) {
		return 0
	}
	return length
}

// isWord reports whether small letters are surely a word.
func isWord(letters string, has class) bool {
	return len(letters) >= shortestPrefix && has == lower|notHex && oddness(letters, has) < -2 && strings.ContainsAny(letters, "aeiouy")
}
