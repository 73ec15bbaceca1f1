package clientconfig

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace/millrace/internal/input"
)

// largestFile is far above any settings, certificate or key store.
const largestFile = 4 << 20

// errNotAPath stands in for the error of opening such a path, which would quote a key or a password.
var errNotAPath = errors.New("it takes the path of a file, and has been given a file's content")

func readFile(path string) ([]byte, error) {
	const longestPath = 1024
	if strings.Contains(path, "-----BEGIN") || strings.Contains(strings.TrimSpace(path), "\n") && strings.Contains(path, "=") || len(path) > longestPath {
		return nil, errNotAPath
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // it was only read
	return input.ReadAtMost(file, path, largestFile)
}

// withoutBOM also turns UTF-16 into UTF-8.
func withoutBOM(text []byte) []byte {
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text) // these never fail
	return text
}

// readProperties reads a file in Java's syntax.
func readProperties(path string) (map[string]string, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	if text = withoutBOM(text); !utf8.Valid(text) {
		loader.Encoding = properties.ISO_8859_1 // Java's
	}
	// The parser ends a continued line at the LF of a CRLF.
	parsed, err := loader.LoadBytes([]byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)) + "\n"))
	if err != nil { // which may quote the line
		return nil, errors.New(strings.TrimSpace(path + " is not a Java properties file; see its " + regexp.MustCompile(`Line \d+|$`).FindString(err.Error())))
	}
	return parsed.Map(), nil
}
