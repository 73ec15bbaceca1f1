package clientconfig_test

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/clientconfig"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/logintest"
)

const (
	oauthModule = "sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
	oauthClient = "sasl.oauthbearer.client.id=orders\nsasl.oauthbearer.client.secret=" + logintest.ClientSecret + "\n"
	// neverGiveUp makes the timeout of a request for a token longer than any test.
	neverGiveUp = "sasl.login.read.timeout.ms=3600000\n"
)

func oauth(broker, tokenURL string) string {
	return "bootstrap.servers=" + broker + "\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=" + tokenURL + "\n"
}

// oauthRig returns a token server and a broker, and a client of them that has more properties.
func oauthRig(t *testing.T, lifetime, session time.Duration, more string) (*logintest.TokenServer, *logintest.Broker, clientconfig.Client) {
	server, broker := logintest.NewTokenServer(t, httptest.NewServer, lifetime), logintest.NewBroker(t, session)
	return server, broker, load(t, oauth(broker.Address, server.TokenURL())+oauthClient+more, nil)
}

func TestOAuthIsReadInEveryForm(t *testing.T) {
	t.Parallel()
	const extensions = `extension_logicalCluster="lkc-1" extension_identityPoolId='pool-2';` + "\n"
	for name, properties := range map[string]string{
		"JAAS": oauthModule + `clientId="orders" clientSecret="s3cr+et/=" scope="read write" ` + extensions +
			"sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerLoginCallbackHandler",
		"Kafka 4": oauthModule + `clientSecret="s3cr-old" ` + extensions + `sasl.oauthbearer.client.credentials.client.id=orders
sasl.oauthbearer.client.credentials.client.secret=s3cr+et/=
sasl.oauthbearer.scope=read write
sasl.oauthbearer.jwt.retriever.class=org.apache.kafka.common.security.oauthbearer.ClientCredentialsJwtRetriever`,
		"librdkafka":  oauthClient + "sasl.oauthbearer.method=oidc\nsasl.oauthbearer.scope=read write\nsasl.oauthbearer.extensions=logicalCluster=lkc-1,identityPoolId=pool-2",
		"environment": "",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, broker := logintest.NewTokenServer(t, httptest.NewServer, time.Hour), logintest.NewBroker(t, 0)
			variables := env{
				"BROKERS": broker.Address, "OAUTH_TOKEN_URL": server.TokenURL(), "OAUTH_CLIENT_ID": "orders", "OAUTH_CLIENT_SECRET": logintest.ClientSecret,
				"OAUTH_SCOPE": "read write", "OAUTH_EXTENSIONS": "logicalCluster=lkc-1, identityPoolId=pool-2",
			}
			if properties != "" {
				properties, variables = oauth(broker.Address, server.TokenURL())+neverGiveUp+properties, nil
			}
			client := load(t, properties, variables)
			require.Zero(t, server.Issued())
			require.NoError(t, publish(t, client))

			assert.Equal(t, "read write", server.Scope())
			assert.Equal(t, 1, server.Issued())
			require.Greater(t, len(broker.Logins()), 1)
			for _, login := range broker.Logins() {
				assert.Regexp(t, `^eyJ`, login.Token)
				assert.Equal(t, []string{"identityPoolId=pool-2", "logicalCluster=lkc-1"}, login.Extensions)
			}
			assert.NotRegexp(t, "s3cr|eyJ", fmt.Sprintf("%+v", client.Sarama))
		})
	}
}

func TestTheSecretIsURLEncodedOnRequest(t *testing.T) {
	t.Parallel()
	server, _, client := oauthRig(t, time.Hour, 0, "sasl.oauthbearer.header.urlencode=true")
	server.Instead(func(w http.ResponseWriter, r *http.Request) {
		_, secret, _ := r.BasicAuth()
		assert.Equal(t, url.QueryEscape(logintest.ClientSecret), secret)
		_, _ = fmt.Fprint(w, `{"access_token":"opaque"}`)
	})
	require.NoError(t, publish(t, client))
}

func TestAnOpenConnectionLogsInAgainWithANewToken(t *testing.T) {
	t.Parallel()
	// The tokens outlive a stall of the machine, since an end that has passed on arrival counts as not known.
	for name, answer := range map[string]func(serial int64) string{
		"expires_in": func(serial int64) string { return fmt.Sprintf(`{"access_token":"%d","expires_in":10}`, serial) },
		"the JWT's exp alone": func(serial int64) string {
			return fmt.Sprintf(`{"access_token":%q}`, logintest.JWT(serial, time.Now().Add(10*time.Second), "kafka"))
		},
		"an exp before expires_in": func(serial int64) string {
			return fmt.Sprintf(`{"access_token":%q,"expires_in":3600}`, logintest.JWT(serial, time.Now().Add(10*time.Second), "kafka"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, broker, client := oauthRig(t, 0, 200*time.Millisecond, "")
			var serial atomic.Int64
			server.Instead(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, answer(serial.Add(1))) })
			publisher := must(newPublisher(client))
			defer func() { assert.NoError(t, publisher.Close()) }()
			require.Eventually(t, func() bool {
				assert.NoError(t, publisher.Publish("orders", message.NewMessage("1", nil)))
				logins := broker.Logins()
				return logins[0].Token != logins[len(logins)-1].Token
			}, 25*time.Second, 20*time.Millisecond) // A token whose end is not known would be renewed after 30 s.
		})
	}
}

func TestConnectionsShareOneRequestForAToken(t *testing.T) {
	t.Parallel()
	server, _, client := oauthRig(t, time.Hour, 0, "")
	var logins sync.WaitGroup
	for range 20 {
		logins.Go(func() {
			_, err := client.Sarama.Net.SASL.TokenProvider.Token()
			assert.NoError(t, err)
		})
	}
	logins.Wait()
	assert.Equal(t, 1, server.Issued())
}

func TestATokenServersFailureIsNamedAndItsTextIsNot(t *testing.T) {
	t.Parallel()
	answer := func(status int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_, secret, _ := r.BasicAuth()
			w.Header().Set("Location", "/token?"+secret)
			w.WriteHeader(status)
			_, _ = fmt.Fprintf(w, body, secret+" "+r.Header.Get("Authorization"))
		}
	}
	raw := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := http.NewResponseController(w).Hijack()
			if assert.NoError(t, err) {
				_, _ = conn.Write([]byte(text))
				_ = conn.Close()
			}
		}
	}
	for _, failure := range []struct {
		want    string
		final   bool
		handler http.HandlerFunc
	}{
		{"401 Unauthorized, invalid_client; check the client id and secret", true, answer(401, `{"error":"invalid_client","error_description":%q}`)},
		{"400 Bad Request, invalid_scope; check the scope", true, answer(400, `{"error":"invalid_scope","error_uri":%q}`)},
		{"400 Bad Request", true, answer(400, `{"error":%q}`)},
		{"503 Service Unavailable", false, answer(503, `<html>%s</html>`)},
		{"307 Temporary Redirect", false, answer(307, `%s`)},
		{"not JSON with an access_token", false, answer(200, `<html>%s</html>`)},
		{"not JSON with an access_token", false, answer(200, `{"access_token":"a","expires_in":%q}`)},
		{"not JSON with an access_token", false, answer(200, `{"id_token":%q}`)},
		{"not JSON with an access_token", false, raw("s3cr s3cr\r\n\r\n")},
		{"it has hung up", false, raw("")},
	} {
		server := logintest.NewTokenServer(t, httptest.NewServer, time.Hour)
		server.Instead(failure.handler)
		err := publish(t, load(t, oauth(logintest.NewBroker(t, 0).Address, server.TokenURL()+"?key=s3cr")+oauthClient, nil))
		require.ErrorContains(t, err, "cannot get an OAuth token from "+server.TokenURL()+": ")
		assert.ErrorContains(t, err, failure.want)
		assert.NotContains(t, err.Error(), "Basic")
		assert.Equal(t, failure.final, errors.Is(err, sarama.ErrSASLAuthenticationFailed), failure.want)
	}
	err := publish(t, load(t, oauth(logintest.NewBroker(t, 0).Address, "http://ops:s3cr@127.0.0.1:1/token")+oauthClient, nil))
	assert.ErrorContains(t, err, "refused")
}

func TestTheTokenServerHasItsOwnAuthorities(t *testing.T) {
	t.Parallel()
	server := logintest.NewTokenServer(t, httptest.NewTLSServer, time.Hour)
	authority := file(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	properties := oauth(logintest.NewBroker(t, 0).Address, server.TokenURL()) + oauthClient
	assert.ErrorContains(t, publish(t, load(t, properties, nil)), "name its authority in https.ca.location")
	assert.NoError(t, publish(t, load(t, properties+"https.ca.location="+authority, nil)))
	assert.NoError(t, publish(t, load(t, properties+oauthModule+`ssl.truststore.location="`+authority+`";`, nil)))
}

func TestASilentTokenServerIsGivenUp(t *testing.T) {
	t.Parallel()
	server, _, client := oauthRig(t, time.Hour, 0, "sasl.login.connect.timeout.ms=500\nsasl.login.read.timeout.ms=500")
	server.Silence()
	require.ErrorContains(t, publish(t, client), "it has not answered in time")

	server.Instead(nil)
	require.Eventually(t, func() bool { return publish(t, client) == nil }, patience, 100*time.Millisecond)
}

// returns fails unless call does.
func returns(t *testing.T, what string, call func() error) error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- call() }()
	return await(t, what+" returns", result)
}

func TestASilentTokenServerHoldsUpNeitherACallNorClose(t *testing.T) {
	t.Parallel()
	t.Run("a queue's call", func(t *testing.T) {
		t.Parallel()
		server, _, client := oauthRig(t, time.Hour, 0, neverGiveUp)
		asked := server.Silence()
		queue := must(dlq.New(dlq.Config{Brokers: client.Brokers, OverwriteSaramaConfig: client.Sarama, Topic: "orders.dlq"}, nil))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() { <-asked; cancel() }()
		assert.ErrorIs(t, returns(t, "Summary", func() error { _, err := queue.Summary(ctx, dlq.Query{}); return err }), context.Canceled)
		assert.NoError(t, returns(t, "Close", queue.Close))
	})
	// In the rest, the token has expired by the time that a connection logs in again.
	t.Run("a subscriber's Close", func(t *testing.T) {
		t.Parallel()
		server, _, client := oauthRig(t, time.Second, 2*time.Second, neverGiveUp)
		subscriber := must(millrace.NewSubscriber(millrace.SubscriberConfig{
			Brokers: client.Brokers, OverwriteSaramaConfig: client.Sarama, ConsumerGroup: "billing", DrainTimeout: time.Second,
		}, nil))
		must(subscriber.Subscribe(t.Context(), "orders"))
		await(t, "a token is asked for", server.Silence())
		assert.NoError(t, returns(t, "Close", subscriber.Close))
	})
	t.Run("Publish and a publisher's Close", func(t *testing.T) {
		t.Parallel()
		server, _, client := oauthRig(t, time.Second, 2*time.Second, neverGiveUp)
		publisher := must(millrace.NewPublisher(millrace.PublisherConfig{Brokers: client.Brokers, OverwriteSaramaConfig: client.Sarama, PublishTimeout: 2 * time.Second}, nil))
		server.Silence()
		require.Eventually(t, func() bool { return publisher.Publish("orders", message.NewMessage("1", nil)) != nil }, patience, 50*time.Millisecond)
		assert.NoError(t, returns(t, "Close", publisher.Close))
	})
}

func TestIncompleteOAuthSettingsAreRefused(t *testing.T) {
	t.Parallel()
	const bare = anyBroker + "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n"
	server := oauth("127.0.0.1:1", "http://127.0.0.1:1/token")
	refused(t, map[string]string{
		"OAUTHBEARER needs a token server":               bare + oauthClient,
		`"com.example.Handler" is not supported`:         bare + "sasl.login.callback.handler.class=com.example.Handler",
		"endpoint.url must be a URL that begins":         oauth("a:1", "ops:s3cr@idp/token") + oauthClient,
		"needs a client id":                              server + oauthModule + `clientSecret="s3cr";`,
		"needs a client secret":                          server + oauthModule + "clientId=\"orders\"\nclientSecret=\"s3cr\";",
		"assertion.* is not supported":                   server + "sasl.oauthbearer.assertion.file=jwt",
		"each extension in sasl.oauthbearer.extensions":  server + oauthClient + "sasl.oauthbearer.extensions=s3cr",
		"each extension in sasl.jaas.config":             server + oauthClient + oauthModule + `extension_auth="s3cr";`,
		`sasl.login.read.timeout.ms "5s" is not a numbe`: server + oauthClient + "sasl.login.read.timeout.ms=5s",
		"authorities from https.ca.location: open":       server + oauthClient + "https.ca.location=missing.pem",
	})
}
