package tests

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/cli"
	"github.com/millrace/millrace/internal/registrytest"
)

// servedConsole is a console that a command serves on loopback.
type servedConsole struct {
	t      *testing.T
	url    string
	client *http.Client
	// stop is Ctrl-C. It returns all that the command has written since the address.
	stop func() string
}

func consoleAt(t *testing.T, address string) servedConsole {
	return servedConsole{t: t, url: address, client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
}

func serveConsole(t *testing.T, flags ...string) servedConsole {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	var stderr strings.Builder
	status, rest := make(chan int, 1), make(chan []byte, 1)
	go func() {
		status <- cli.Run(ctx, append([]string{"console", "--listen", "127.0.0.1:0"}, flags...), nil, out, &stderr)
		_ = out.Close()
	}()
	lines := bufio.NewReader(printed)
	first, err := lines.ReadString('\n')
	require.NoError(t, err, &stderr)
	go func() {
		text, _ := io.ReadAll(lines)
		rest <- text
	}()
	c := consoleAt(t, strings.TrimSpace(strings.TrimPrefix(first, "The console is at ")))
	c.stop = func() string {
		t.Helper()
		cancel()
		require.Zero(t, await(t, "the console ends", status), &stderr)
		return string(<-rest) + stderr.String()
	}
	return c
}

func (c servedConsole) ask(method, address string, changes ...func(*http.Request)) webPage {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.url+address, nil)
	require.NoError(c.t, err)
	for _, change := range changes {
		change(request)
	}
	response, err := c.client.Do(request)
	require.NoError(c.t, err)
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	require.Contains(c.t, response.Header.Get("Content-Security-Policy"), "default-src 'none'")
	return webPage{status: response.StatusCode, header: response.Header, html: string(content)}
}

// await loads a page until it has some text.
func (c servedConsole) await(address, text string) (p webPage) {
	c.t.Helper()
	until(c.t, address+" shows "+text, func() bool {
		p = c.ask(http.MethodGet, address)
		return strings.Contains(p.text(), text)
	})
	return p
}

// mayAct tries an action that does not exist, which only those who may act are told.
func (c servedConsole) mayAct(changes ...func(*http.Request)) bool {
	c.t.Helper()
	status := c.ask(http.MethodPost, "?do=nothing", changes...).status
	require.Contains(c.t, []int{http.StatusNotFound, http.StatusForbidden}, status)
	return status == http.StatusNotFound
}

func htpasswdOf(t *testing.T, names ...string) string {
	hash, err := bcrypt.GenerateFromPassword([]byte(secret), bcrypt.MinCost)
	require.NoError(t, err)
	return tempFile(t, strings.Join(names, ":"+string(hash)+"\n")+":"+string(hash)+"\n")
}

func TestConsoleCommandIsReadOnlyAndAnswersOnlyToItsOwnAddress(t *testing.T) {
	t.Parallel()
	c := serveConsole(t, "--brokers", strings.Join(newCluster(t).brokers, ","), "--allow-host", "ops.example")
	require.Regexp(t, `^http://127\.0\.0\.1:\d+/$`, c.url)
	for host, want := range map[string]int{"localhost:9": http.StatusOK, "ops.example": http.StatusOK, "other.example": http.StatusMisdirectedRequest} {
		assert.Equal(t, want, c.ask(http.MethodGet, "", func(r *http.Request) { r.Host = host }).status, host)
	}
	require.Equal(t, http.StatusNotFound, c.ask(http.MethodGet, "favicon.ico").status)
	require.False(t, c.mayAct())

	said := c.stop()
	require.Contains(t, said, "It is read-only")
	require.Contains(t, said, "warning: there is no login")
}

func TestConsoleCommandLogsInOverHTTPS(t *testing.T) {
	t.Parallel()
	own := newCredentials(t, "127.0.0.1")
	c := serveConsole(t, "--brokers", strings.Join(newCluster(t).brokers, ","), "--allow-changes", "--may-act", "on-call, release",
		"--htpasswd", htpasswdOf(t, "on-call", "release", "auditor"), "--https-cert", tempFile(t, own.certPEM), "--https-key", tempFile(t, own.keyPEM))
	require.Regexp(t, "^https://", c.url)
	roots := x509.NewCertPool()
	roots.AddCert(own.cert)
	c.client.Transport = &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots}}
	as := func(name, password string) func(*http.Request) {
		return func(r *http.Request) { r.SetBasicAuth(name, password) }
	}

	require.Equal(t, http.StatusUnauthorized, c.ask(http.MethodGet, "").status)
	require.Contains(t, c.ask(http.MethodGet, "", as("auditor", secret)).text(), "auditor")
	require.Equal(t, http.StatusUnauthorized, c.ask(http.MethodGet, "", as("auditor", "wrong")).status)
	require.Equal(t, http.StatusUnauthorized, c.ask(http.MethodGet, "", as("stranger", secret)).status)
	require.True(t, c.mayAct(as("release", secret)))
	require.False(t, c.mayAct(as("auditor", secret)))
	require.NotContains(t, c.stop(), "s3cr")
}

func TestConsoleCommandBelievesOnlyItsProxy(t *testing.T) {
	t.Parallel()
	flags := []string{"--brokers", strings.Join(newCluster(t).brokers, ","), "--user-header", "X-Forwarded-User", "--allow-changes"}
	named := func(r *http.Request) { r.Header.Set("X-Forwarded-User", "on-call") }

	c := serveConsole(t, append(flags, "--trusted-proxy", "127.0.0.1")...)
	require.Contains(t, c.ask(http.MethodGet, "", named).text(), "on-call")
	require.True(t, c.mayAct(named))
	require.Equal(t, http.StatusForbidden, c.ask(http.MethodGet, "").status)
	c.stop()

	c = serveConsole(t, append(flags, "--trusted-proxy", "127.0.0.2", "--may-act", "")...)
	require.Equal(t, http.StatusForbidden, c.ask(http.MethodGet, "", named).status)
	c.stop()

	c = serveConsole(t, append(flags, "--trusted-proxy", "127.0.0.0/8", "--may-act", "")...)
	require.False(t, c.mayAct(named), "an unset shell variable must not give everybody the right")
	c.stop()
}

func TestConsoleCommandNamesWhatIsWrongBeforeItListens(t *testing.T) {
	t.Parallel()
	// The port is taken, so a console that wrongly went on could not listen on it, and would say so instead.
	taken := silentBroker(t)
	_, port, err := net.SplitHostPort(taken)
	require.NoError(t, err)
	users := htpasswdOf(t, "on-call")
	for want, args := range map[string][]string{
		"--listen :" + port + " can be reached from other machines": {"--listen", ":" + port},
		"needs a login: give --htpasswd FILE, or --user-header":     {"--listen", "0.0.0.0:" + port, "--allow-host", "ops.example"},
		`--listen "8080" is not host:port`:                          {"--listen", "8080"},
		"choose another address with --listen":                      {},
		"--htpasswd is empty":                                       {"--htpasswd", ""},
		"--htpasswd: open ":                                         {"--htpasswd", users + ".missing"},
		"but not both":                                              {"--htpasswd", users, "--user-header", "X-User"},
		"--user-header needs --trusted-proxy":                       {"--user-header", "X-User"},
		"--trusted-proxy needs --user-header":                       {"--trusted-proxy", "127.0.0.1"},
		"would let anybody claim any name":                          {"--user-header", "X-User", "--trusted-proxy", "0.0.0.0/0"},
		`"proxy" is neither an IP address`:                          {"--user-header", "X-User", "--trusted-proxy", "proxy"},
		"would put secrets into the history":                        {"--user-header", "authorization", "--trusted-proxy", "127.0.0.1"},
		"--may-act needs --allow-changes":                           {"--htpasswd", users, "--may-act", "on-call"},
		`names "oncall", who is not in`:                             {"--htpasswd", users, "--may-see-payloads", "oncall"},
		"so they need --htpasswd or --user-header":                  {"--may-see-payloads", "on-call"},
		"with no scheme, path or wildcard":                          {"--allow-host", "https://ops.example"},
		"--https-key needs --https-cert":                            {"--https-key", users},
		"cannot use --https-cert":                                   {"--https-cert", users},
		"nothing to show":                                           {"--no-groups"},
		"--topic is empty":                                          {"--topic", ""},
		"--topic: invalid":                                          {"--topic", "a b"},
		"--no-groups to leave groups out":                           {"--control-topic", ""},
	} {
		status, stdout, stderr := runCommand(t.Context(), slices.Concat([]string{"console", "--brokers", taken, "--listen", taken}, args)...)
		assert.Equal(t, 1, status, want)
		assert.Contains(t, stderr, want)
		assert.Empty(t, stdout, want)
	}
}

func TestConsoleCommandShowsAndSearchesPayloadsWithTheRegistry(t *testing.T) {
	t.Parallel()
	p := parkPayments(t, paymentFormats["Avro"], false)
	queue := p.letters.name
	flags := []string{"--brokers", strings.Join(p.source.brokers, ","), "--topic", queue, "--topic", queue, "--no-groups", "--schema-registry", p.registry.URL}
	entry := "?view=entry&id=0-1&queue=" + queue

	c := serveConsole(t, flags...)
	require.NotContains(t, c.await(entry, `"payer"`).text(), "Groups")
	found := c.ask(http.MethodGet, "?view=export&queue="+queue+"&contains="+url.QueryEscape(`"payer":"Ann"`))
	require.Equal(t, http.StatusOK, found.status, found.text())
	require.Equal(t, 1, strings.Count(found.html, "\n"))
	c.stop()

	c = serveConsole(t, append(flags, "--may-see-payloads", "")...)
	require.NotContains(t, c.await(entry, errDeclined.Error()).text(), "payer")
	require.Equal(t, http.StatusForbidden, c.ask(http.MethodGet, "?view=export&queue="+queue).status)
	c.stop()
}

func TestConsoleCommandNamesASilentBrokerAndStillEnds(t *testing.T) {
	t.Parallel()
	broker := silentBroker(t)
	c := serveConsole(t, "--brokers", broker, "--topic", "orders.dlq")
	require.Contains(t, c.await("?view=causes&queue=orders.dlq", broker).text(), "10s")
	c.stop()
}

func TestConsoleCommandWritesAQueuesErrorOnce(t *testing.T) {
	t.Parallel()
	p, empty := parkPayments(t, paymentFormats["Avro"], false), registrytest.Start()
	t.Cleanup(empty.Close)
	c := serveConsole(t, "--brokers", strings.Join(p.source.brokers, ","), "--topic", p.letters.name, "--schema-registry", empty.URL)
	for range 3 {
		require.Equal(t, http.StatusOK, c.ask(http.MethodGet, "?view=export&contains=Ann&queue="+p.letters.name).status)
	}
	said := c.stop()
	require.Equal(t, 1, strings.Count(said, " warning: "), said)
}

func TestConsoleCommandShowsGroupsWithOnlyAControlTopic(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(1)
	operator := tp.steerer()
	tp.subscribe(tp.steered(plain)).next().Ack()
	require.NoError(t, second(operator.Pause(t.Context(), operator.whole(), control.PauseOptions{Reason: "a migration"})))

	c := serveConsole(t, "--brokers", strings.Join(tp.brokers, ","), "--control-topic", operator.records.name)
	require.NotContains(t, c.await("?view=group&name="+tp.group, "a migration").html, "?view=queues")
	c.stop()
}
