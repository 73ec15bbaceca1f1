package connect_test

import (
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/cli"
	"github.com/millrace/millrace/internal/logintest"
)

// No test here is parallel: they set the environment.

// summarise returns the command's standard error, which must not hold a secret.
func summarise(t *testing.T, wantStatus int, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	status := cli.Run(t.Context(), append([]string{"dlq", "summary", "--topic", "orders.dlq"}, args...), strings.NewReader(""), &stdout, &stderr)
	assert.Equal(t, wantStatus, status, stderr.String())
	assert.NotContains(t, stdout.String()+stderr.String(), "s3cr")
	return stderr.String()
}

func TestCommandLogsInWithOAuth(t *testing.T) {
	server, broker := logintest.NewTokenServer(t, httptest.NewServer, time.Hour), logintest.NewBroker(t, 0)
	t.Setenv("MILLRACE_BROKERS", broker.Address)
	t.Setenv("MILLRACE_OAUTH_TOKEN_URL", server.TokenURL())
	t.Setenv("MILLRACE_OAUTH_CLIENT_ID", logintest.ClientID)
	t.Setenv("MILLRACE_OAUTH_CLIENT_SECRET", logintest.ClientSecret)
	assert.Empty(t, summarise(t, 0))
	assert.NotEmpty(t, broker.Logins())

	assert.Contains(t, summarise(t, 1, "--sasl-mechanism", "PLAIN", "--sasl-username", "ops", "--sasl-password", "s3cr"), "offers the SASL mechanism PLAIN")
	t.Setenv("MILLRACE_OAUTH_CLIENT_SECRET", "s3cr-wrong")
	assert.Contains(t, summarise(t, 1), "invalid_client; check the client id and secret")
	server.Silence()
	assert.Contains(t, summarise(t, 1, "--timeout", "1s"), "--timeout (1s) is over")
}

func TestCommandLogsInWithMSKIAM(t *testing.T) {
	logintest.IsolateAWS(t)
	t.Setenv("AWS_REGION", "eu-west-1")
	broker := logintest.NewBroker(t, 0)
	assert.Empty(t, summarise(t, 0, "--brokers", broker.Address, "--sasl-mechanism", "AWS_MSK_IAM", "--tls=false"))
	assert.NotEmpty(t, broker.Logins())
}

func TestCommandNamesTheFlagOrTheVariableAtFault(t *testing.T) {
	assert.Contains(t, summarise(t, 1), "give --brokers or MILLRACE_BROKERS")
	t.Setenv("MILLRACE_BROKERS", "no-port")
	assert.Contains(t, summarise(t, 1), ": MILLRACE_BROKERS takes host:port")
	assert.Contains(t, summarise(t, 1, "--brokers", "no-port"), ": --brokers takes host:port")

	t.Setenv("MILLRACE_BROKERS", "127.0.0.1:1")
	properties := filepath.Join(t.TempDir(), "client.properties")
	require.NoError(t, os.WriteFile(properties, []byte("schema.registry.url=http://127.0.0.1:1"), 0o600))
	assert.Contains(t, summarise(t, 1, "--command-config", properties, "--schema-registry", "ops:s3cr@registry"), "--schema-registry must be a URL")
}
