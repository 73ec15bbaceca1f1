package browser

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const faultyPage = `<!doctype html><html lang="en"><title>Faulty</title><link rel="icon" href="data:,">
<style>@media (prefers-color-scheme: dark) { p { color: #111; background: #000 } }</style>
<script>document.title = "It ran"</script>
<main><p>Some words</p><pre>A line that is much too long for a narrow window, and that is not wrapped.</pre><img src="/elsewhere" alt=""></main>`

// The other tests rest on finding nothing, so this one shows that there is something to find in a faulty page.
func TestChecksFindWhatIsWrongWithAPage(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Security-Policy", "script-src 'none'")
		_, _ = io.WriteString(w, faultyPage)
	}))
	t.Cleanup(server.Close)
	b := newTab(t, &site{address: server.URL + prefix})
	b.open("")

	findings := b.findings("faulty")
	require.Len(t, findings, 2)
	assert.Contains(t, findings[0], "dark: color-contrast")
	assert.Contains(t, findings[1], "narrow: the page is")
	faults := strings.Join(b.watcher.take(), "\n")
	assert.Contains(t, faults, "Content Security Policy")
	assert.Contains(t, faults, "a request for "+server.URL+"/elsewhere")
}
