package access

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"
	"golang.org/x/text/encoding/unicode"

	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/internal/author"
)

func hashOf(t *testing.T, password string, cost int) string {
	t.Helper()
	hash, err := bcrypt.GenerateFromPassword([]byte(password), cost)
	require.NoError(t, err)
	return string(hash)
}

func fileOf(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "users")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// ask hands a request to a Guard, with no socket. It returns the status, and the user that the console would see.
func ask(t *testing.T, o Options, change func(*http.Request)) (status int, user console.User) {
	t.Helper()
	guard, err := New(o)
	require.NoError(t, err)
	ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP("192.0.2.7"), Port: 8080})
	request, answer := httptest.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/", nil), httptest.NewRecorder()
	change(request)
	guard.Protect(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { user = Identify(r) })).ServeHTTP(answer, request)
	if answer.Code != http.StatusOK {
		require.Zero(t, user, "a refused request has reached the console")
		require.Contains(t, answer.Header().Get("Content-Security-Policy"), "default-src 'none'")
		require.Equal(t, answer.Code == http.StatusUnauthorized, answer.Header().Get("WWW-Authenticate") != "")
	}
	return answer.Code, user
}

func TestOnlyTheConsolesOwnHostsAreAnswered(t *testing.T) {
	o := Options{Hosts: []string{"Ops.Example:8443", "2001:db8::1"}}
	for want, hosts := range map[int][]string{
		http.StatusOK: {
			"localhost", "LOCALHOST.:9000", "127.0.0.1:1", "127.8.8.8", "[::1]:8080", "[::1]", "ops.example", "ops.example.:443", "192.0.2.7:80", "[2001:db8::1]:80",
		},
		http.StatusMisdirectedRequest: {
			"", "other.example", "localhost.other.example", "127.0.0.1.other.example", "a.ops.example", "0.0.0.0:8080", "192.0.2.8", "localhost:80@other.example",
		},
	} {
		for _, host := range hosts {
			status, _ := ask(t, o, func(r *http.Request) {
				r.Host = host
				r.Header.Set("X-Forwarded-Host", "localhost")
			})
			assert.Equal(t, want, status, host)
		}
	}
}

func TestWithoutALoginTheUserIsTheProcess(t *testing.T) {
	name, err := author.Name("", "")
	require.NoError(t, err)
	_, user := ask(t, Options{}, func(r *http.Request) { r.SetBasicAuth("on-call", "") })
	require.Equal(t, console.User{Name: name, See: true, SeePayloads: true, Act: true}, user)

	_, user = ask(t, Options{MaySeePayloads: []string{}, MayAct: []string{}}, func(*http.Request) {})
	require.Equal(t, console.User{Name: name, See: true}, user)
}

func TestHeaderIsBelievedOnlyFromTheProxyAndOnlyOnce(t *testing.T) {
	o := Options{
		UserHeader: "x-forwarded-user", Proxies: []string{"192.0.2.1", "198.51.100.0/24", "2001:db8::1"},
		MayAct: []string{"on-call"}, MaySeePayloads: []string{"auditor"},
	}
	for _, c := range []struct {
		from  string
		names []string
		want  console.User
	}{
		{"192.0.2.1:5", []string{"on-call"}, console.User{Name: "on-call", See: true, Act: true}},
		{"[::ffff:198.51.100.9]:5", []string{"auditor"}, console.User{Name: "auditor", See: true, SeePayloads: true}},
		{"[2001:db8::1]:5", []string{"On-Call"}, console.User{Name: "On-Call", See: true}},
		{from: "192.0.2.2:5", names: []string{"on-call"}},
		{from: "127.0.0.1:5", names: []string{"on-call"}},
		{from: "192.0.2.1:5"},
		{from: "192.0.2.1:5", names: []string{""}},
		{from: "192.0.2.1:5", names: []string{"on-call", "auditor"}},
		{from: "192.0.2.1:5", names: []string{"on\tcall"}},
		{from: "192.0.2.1:5", names: []string{"\xff"}},
		{from: "192.0.2.1:5", names: []string{strings.Repeat("a", 201)}},
	} {
		status, user := ask(t, o, func(r *http.Request) {
			r.RemoteAddr, r.Header["X-Forwarded-User"] = c.from, c.names
			r.Header.Set("X-Forwarded-For", "192.0.2.1")
		})
		assert.Equal(t, c.want, user, c)
		assert.Equal(t, !c.want.See, status == http.StatusForbidden, c)
	}
}

func TestBcryptRunsOnceForAGoodLoginAndEachTimeForAnyOther(t *testing.T) {
	l := newLogin(map[string][]byte{"on-call": []byte(hashOf(t, "right", 4)), "support": []byte(hashOf(t, "right", 5))})
	var costs []int
	l.compare = func(hash, password []byte) error {
		cost, err := bcrypt.Cost(hash)
		require.NoError(t, err)
		costs = append(costs, cost)
		return bcrypt.CompareHashAndPassword(hash, password)
	}
	for range 3 {
		require.True(t, l.accepts(t.Context(), "on-call", "right"))
	}
	require.False(t, l.accepts(t.Context(), "on-call", "wrong"))
	require.False(t, l.accepts(t.Context(), "on-call", "wrong"))
	require.False(t, l.accepts(t.Context(), "support", ""))
	require.True(t, l.accepts(t.Context(), "on-call", "right"))
	require.Equal(t, []int{4, 4, 4, 5}, costs)

	// An unknown name costs what some known one does, the same each time, and the decoy's password does not let it in.
	seen := map[int]bool{}
	for n := range 64 {
		costs = nil
		name := strings.Repeat("x", n)
		require.False(t, l.accepts(t.Context(), name, "right"))
		require.False(t, l.accepts(t.Context(), name, "wrong"))
		require.Len(t, costs, 2)
		require.Equal(t, costs[0], costs[1])
		seen[costs[0]] = true
	}
	require.Len(t, seen, 2)
}

func TestHtpasswdIsReadAsEditorsSaveIt(t *testing.T) {
	line := "büro:" + strings.Replace(hashOf(t, "pä:ss", 4), "$2a$", "$2y$", 1)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(line + "\r\n")
	require.NoError(t, err)
	for _, content := range []string{line, "\ufeff" + line + "\r\n", "# the team\n\n  " + line + " \n\n", line + ":a comment", "# the team\r" + line + "\r", wide} {
		_, user := ask(t, Options{Htpasswd: fileOf(t, content)}, func(r *http.Request) { r.SetBasicAuth("büro", "pä:ss") })
		assert.Equal(t, "büro", user.Name, content)
	}
}

func TestFaultInHtpasswdIsNamedWithoutQuotingIt(t *testing.T) {
	hash := hashOf(t, "right", 4)
	for content, want := range map[string]string{
		"# nobody\n":                  "has no users",
		"a:" + hash + "\nhunter2":     "line 2: it is not NAME:HASH",
		"a:hunter2":                   "line 1: the password is not a whole bcrypt hash",
		"a:$apr1$hunter2$abcdefghijk": "line 1: the password is not a whole bcrypt hash",
		"a:" + hash[:59]:              "line 1: the password is not a whole bcrypt hash",
		"a:$2y$31" + hash[6:]:         "line 1: the bcrypt cost is over 17",
		":" + hash:                    "line 1: the name must be",
		"b\xfcro:" + hash:             "line 1: the name must be",
		"a:" + hash + "\na:" + hash:   "line 2: an earlier line has the same name",
	} {
		_, err := New(Options{Htpasswd: fileOf(t, content)})
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
		require.NotContains(t, err.Error(), hash[7:30])
	}
}
