package deliver

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

// Each message allocates a Context, and one more byte would put it in the allocator's next size class.
func TestContextKeepsItsSizeClass(t *testing.T) {
	require.LessOrEqual(t, unsafe.Sizeof(Context{}), uintptr(128))
}
