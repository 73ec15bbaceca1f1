// Package author checks what is recorded about an operator's action: who took it, and why.
package author

import (
	"cmp"
	"os"
	"os/user"

	"github.com/millrace/millrace/internal/check"
)

// LongestName is the most bytes in the name of a person or a member.
const LongestName = 200

const longestReason = 500

// Name returns by, or for an empty one the process's user and host. It fails if that or the reason is too long to store.
func Name(by, reason string) (string, error) {
	if by == "" {
		by, _ = os.Hostname() // Whatever is known will do.
		if current, err := user.Current(); err == nil {
			by = current.Username + "@" + by
		}
	}
	return by, cmp.Or(check.Length("By", by, LongestName), check.Length("Reason", reason, longestReason))
}
