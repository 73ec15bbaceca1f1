package pattern

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// recordedFaults returns the errors of real libraries, by the name of their fault.
func recordedFaults(t testing.TB) map[string][]string {
	t.Helper()
	faults := map[string][]string{}
	for _, file := range []string{"testdata/go.txt", "testdata/java.txt"} {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		var fault string
		for line := range strings.Lines(string(content)) {
			switch line = strings.TrimSpace(line); at(line, 0) {
			case '[':
				fault = line
			case '"':
				errorText, err := strconv.Unquote(line)
				require.NoError(t, err, line)
				faults[fault] = append(faults[fault], errorText)
			}
		}
	}
	require.NotEmpty(t, faults)
	return faults
}

func TestTheErrorsOfALibrarysFaultHaveOnePattern(t *testing.T) {
	for fault, errorTexts := range recordedFaults(t) {
		for _, errorText := range errorTexts[1:] {
			assert.Equal(t, of(errorTexts[0]), of(errorText), fault)
		}
	}
}

func TestTheFaultsOfLibrariesHaveDifferentPatterns(t *testing.T) {
	faultOf := map[string]string{}
	for fault, errorTexts := range recordedFaults(t) {
		pattern := of(errorTexts[0])
		assert.Empty(t, faultOf[pattern], "%s also gives %s", fault, pattern)
		faultOf[pattern] = fault
	}
}

func TestAppendDoesNotAllocate(t *testing.T) {
	faults, dst := recordedFaults(t), make([]byte, 0, maxLength)
	require.Zero(t, testing.AllocsPerRun(10, func() {
		for _, errorTexts := range faults {
			Append(dst, errorTexts[0])
		}
	}))
}
