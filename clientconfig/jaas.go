package clientconfig

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
)

const jaasProperty = "sasl.jaas.config"

// The syntax is that of Java's StreamTokenizer, for which a single slash also begins a comment. It is wider where the meaning
// is plain: the semicolon may be missing, # begins a comment, and a value without quotes may have any character but a space.
const (
	jaasBlock   = `/\*(?s:.*?)(?:\*/|$)`
	jaasComment = jaasBlock + `|[/#].*`
	jaasGap     = `(?:\s|` + jaasBlock + `)*`
	jaasQuoted  = `"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`
	jaasBare    = `([^\s;"']+?)(?:` + jaasBlock + `|\s|$|(;))`
	jaasOption  = `["']?([\w.$-]+)["']?` + jaasGap + `=` + jaasGap + `(?:(` + jaasQuoted + `)|` + jaasBare + `)`
)

var (
	jaasToken  = regexp.MustCompile(jaasComment + `|` + jaasOption + `|(;)|` + jaasQuoted + `|(["'])`)
	jaasEscape = regexp.MustCompile(`\\(?:[0-3][0-7]{2}|[0-7]{1,2}|.)`)
)

// jaasOptions reads the name="value" pairs of a login module.
func jaasOptions(config string) (map[string]string, error) {
	options, ended := map[string]string{}, false
	for _, token := range jaasToken.FindAllStringSubmatch(config, -1) {
		name, quoted, bare, semicolon, strayQuote := token[1], token[2], token[3], token[4]+token[5], token[6]
		_, repeated := options[name]
		switch {
		case strayQuote != "":
			return nil, errors.New(jaasProperty + ` has a quote that is not closed; in a properties file, a quote within a value is written \\"`)
		case repeated && ended:
			return nil, errors.New(jaasProperty + " has more than one login module; keep one")
		case quoted != "":
			options[name] = jaasEscape.ReplaceAllStringFunc(quoted[1:len(quoted)-1], unescape)
		case bare != "":
			options[name] = bare
		}
		ended = ended || semicolon != ""
	}
	return options, nil
}

// unescape returns the character that a backslash and its sequel stand for.
func unescape(escape string) string {
	sequel := escape[1:]
	if code, err := strconv.ParseUint(sequel, 8, 8); err == nil {
		return string(rune(code))
	}
	if i := strings.Index("abfnrtv", sequel); i >= 0 {
		return "\a\b\f\n\r\t\v"[i : i+1]
	}
	return sequel
}
