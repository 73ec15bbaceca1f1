package tests

import (
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/console"
)

// consoleUsers are those whom a test's console knows, by the header userHeader. Anybody else may do nothing.
var consoleUsers = map[string]console.User{
	"on-call": {Name: "on-call", See: true, SeePayloads: true, Act: true},
	"support": {Name: "support", See: true, Act: true},
	"auditor": {Name: "auditor", See: true, SeePayloads: true},
	"viewer":  {Name: "viewer", See: true},
}

const userHeader, consolePrefix = "X-Test-User", "/admin/kafka/"

// visitor uses a console over HTTP, as a browser without scripts does.
type visitor struct {
	t       testing.TB
	server  *httptest.Server
	console *console.Console
	header  http.Header
}

// newConsole serves a console that allows changes, under a prefix, and returns a visitor with every right.
func newConsole(t testing.TB, config console.Config, changes ...func(*console.Config)) visitor {
	t.Helper()
	config.AllowChanges = true
	config.Identify = func(r *http.Request) console.User { return consoleUsers[r.Header.Get(userHeader)] }
	for _, change := range changes {
		change(&config)
	}
	c, err := console.New(config)
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle(consolePrefix, http.StripPrefix(consolePrefix, c))
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		require.NoError(t, c.Close())
		server.Close()
	})
	return visitor{t, server, c, http.Header{}}.as("on-call")
}

func (v visitor) as(user string) visitor { return v.with(userHeader, user) }

func (v visitor) with(header, value string) visitor {
	v.header = v.header.Clone()
	v.header.Set(header, value)
	return v
}

// webPage is an answer, after any redirects.
type webPage struct {
	status  int
	header  http.Header
	address string // is the query, with its "?"
	html    string
}

var tags = regexp.MustCompile(`<[^>]*>`)

// text returns the page's words, with single spaces between them.
func (p webPage) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(p.html, " "))), " ")
}

// waiting reports whether the page shows work under way, and would reload itself.
func (p webPage) waiting() bool { return strings.Contains(p.html, `http-equiv="refresh"`) }

// addresses returns those of the page's links and forms that begin with prefix, such as "?do=confirm".
func (p webPage) addresses(prefix string) (found []string) {
	for _, match := range regexp.MustCompile(`(?:href|action|src)="([^"]*)"`).FindAllStringSubmatch(p.html, -1) {
		if address := html.UnescapeString(match[1]); strings.HasPrefix(address, prefix) {
			found = append(found, address)
		}
	}
	return found
}

func (v visitor) request(method, address, contentType string, body io.Reader) webPage {
	v.t.Helper()
	request, err := http.NewRequestWithContext(v.t.Context(), method, v.server.URL+consolePrefix+address, body)
	require.NoError(v.t, err)
	request.Header = v.header.Clone()
	request.Header.Set("Content-Type", contentType)
	response, err := v.server.Client().Do(request)
	require.NoError(v.t, err)
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	require.NoError(v.t, err)
	return webPage{response.StatusCode, response.Header, "?" + response.Request.URL.RawQuery, string(content)}
}

// get loads a page until it is no longer waiting.
func (v visitor) get(address string) (p webPage) {
	v.t.Helper()
	until(v.t, address+" has loaded", func() bool {
		p = v.request(http.MethodGet, address, "", nil)
		return !p.waiting()
	})
	return p
}

// await loads a page until it has some text, since the console keeps each reading for a while.
func (v visitor) await(address, text string) (p webPage) {
	v.t.Helper()
	until(v.t, address+" shows "+text, func() bool {
		p = v.get(address)
		return strings.Contains(p.text(), text)
	})
	return p
}

// post sends a form. fields are names and values.
func (v visitor) post(address string, fields ...string) webPage {
	v.t.Helper()
	form := url.Values{}
	for i := 0; i < len(fields); i += 2 {
		form.Add(fields[i], fields[i+1])
	}
	return v.request(http.MethodPost, address, "application/x-www-form-urlencoded", strings.NewReader(form.Encode()))
}

// begin confirms the action that a page proposes.
func (v visitor) begin(proposal webPage, reason string) webPage {
	v.t.Helper()
	forms := proposal.addresses("?do=confirm")
	require.Len(v.t, forms, 1, proposal.text())
	return v.post(forms[0], "reason", reason)
}

// confirm is begin, and returns the page of the outcome once the action has ended.
func (v visitor) confirm(proposal webPage, reason string) webPage {
	v.t.Helper()
	return v.get(v.begin(proposal, reason).address)
}
