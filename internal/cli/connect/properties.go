package connect

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	parser "github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// largestFile is far above any settings, certificate or key store.
const largestFile = 4 << 20

// ReadAtMost returns all that a reader holds, or an error as soon as that is more than limit.
func ReadAtMost(from io.Reader, name string, limit int) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(from, int64(limit)+1))
	if len(content) > limit {
		return nil, fmt.Errorf("%s is larger than %d MiB", name, limit>>20)
	}
	return content, err
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // it was only read
	return ReadAtMost(file, path, largestFile)
}

// withoutBOM also turns UTF-16 into UTF-8.
func withoutBOM(text []byte) []byte {
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text) // these never fail
	return text
}

// properties are those of a file that are not yet used.
type properties map[string]string

func readProperties(path string) (properties, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	loader := parser.Loader{Encoding: parser.UTF8, DisableExpansion: true}
	if text = withoutBOM(text); !utf8.Valid(text) {
		loader.Encoding = parser.ISO_8859_1 // Java's
	}
	// The parser ends a continued line at the LF of a CRLF.
	parsed, err := loader.LoadBytes([]byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)) + "\n"))
	if err != nil { // which may quote the line
		return nil, errors.New(strings.TrimSpace(path + " is not a Java properties file; see its " + regexp.MustCompile(`Line \d+|$`).FindString(err.Error())))
	}
	return parsed.Map(), nil
}

// take trims the value, as Kafka does.
func (p properties) take(name string) string {
	value := p[name]
	delete(p, name)
	return strings.TrimSpace(value)
}

var propertyName = regexp.MustCompile(`^[a-z]+(\.[a-z0-9_]+)*$`)

// unused names what is left. A broken line may begin with part of a secret, so only what looks like a property is quoted.
func (p properties) unused() (warnings []string) {
	for _, name := range slices.Sorted(maps.Keys(p)) {
		if !propertyName.MatchString(name) || p[name] == "" && !strings.Contains(name, ".") {
			warnings = append(warnings, "a line that is not name=value is ignored; does the one before it lack a \\?")
		} else {
			warnings = append(warnings, name+" is ignored: it is not supported, or security.protocol does not use it")
		}
	}
	return warnings
}

var (
	jaasOption = regexp.MustCompile(`(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"']+))`)
	jaasEscape = regexp.MustCompile(`\\(.)`)
)

// jaasOptions reads the name="value" pairs of a login module.
func jaasOptions(config string) map[string]string {
	options := map[string]string{}
	for _, match := range jaasOption.FindAllStringSubmatch(config, -1) {
		options[match[1]] = jaasEscape.ReplaceAllString(match[2]+match[3], "$1") + match[4]
	}
	return options
}
