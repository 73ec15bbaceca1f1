package access

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"golang.org/x/crypto/bcrypt"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace/millrace/internal/author"
	"github.com/millrace/millrace/internal/input"
)

const (
	largestHtpasswd = 1 << 20
	// highestCost is htpasswd's own limit. One check then takes about ten seconds.
	highestCost = 17
)

var (
	bcryptHash = regexp.MustCompile(`^\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}$`)
	lineEnd    = regexp.MustCompile(`\r\n?|\n`)
)

// readHtpasswd returns each user's bcrypt hash. No error quotes the file, whose faulty line may be a password.
func readHtpasswd(path string) (map[string][]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := input.ReadAtMost(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), path, largestHtpasswd)
	if err != nil {
		return nil, err
	}

	hashes := map[string][]byte{}
	for i, line := range lineEnd.Split(string(text), -1) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		name, rest, found := strings.Cut(line, ":")
		hash, _, _ := strings.Cut(rest, ":") // Apache and nginx allow a comment as a third field.
		name, hash = strings.TrimSpace(name), strings.TrimSpace(hash)
		cost, err := bcrypt.Cost([]byte(hash))
		var fault string
		switch {
		case !found:
			fault = "it is not NAME:HASH; write it with 'htpasswd -B'"
		case !isUserName(name):
			fault = fmt.Sprintf("the name must be 1 to %d bytes of printable UTF-8", author.LongestName)
		case err != nil || !bcryptHash.MatchString(hash):
			fault = "the password is not a whole bcrypt hash; set it again with 'htpasswd -B'"
		case cost > highestCost:
			fault = fmt.Sprintf("the bcrypt cost is over %d, so a login would take too long", highestCost)
		case hashes[name] != nil:
			fault = "an earlier line has the same name"
		}
		if fault != "" {
			return nil, fmt.Errorf("%s, line %d: %s", path, i+1, fault)
		}
		hashes[name] = []byte(hash)
	}
	if len(hashes) == 0 {
		return nil, fmt.Errorf("%s has no users; add one with 'htpasswd -B FILE NAME'", path)
	}
	return hashes, nil
}
