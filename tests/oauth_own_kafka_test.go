//go:build ownkafka

package tests

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/clientconfig"
	"github.com/millrace/millrace/internal/logintest"
)

// oauthKafka is a node whose secured listener checks the signature and the end of each token.
// It hangs up on a client that has not logged in again within four seconds.
func oauthKafka(t *testing.T, server *logintest.TokenServer) *ownKafka {
	const listener = "listener.name.secured."
	return startOwnKafka(t, "JAVA_TOOL_OPTIONS=-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+server.URL+"/keys",
		"MILLRACE_KAFKA_SETTINGS="+strings.Join([]string{
			listener + "sasl.enabled.mechanisms=OAUTHBEARER",
			listener + "oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;",
			listener + "oauthbearer.sasl.server.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler",
			listener + "oauthbearer.connections.max.reauth.ms=4000",
			"sasl.oauthbearer.jwks.endpoint.url=" + server.URL + "/keys",
			"sasl.oauthbearer.expected.audience=kafka",
			"sasl.oauthbearer.expected.issuer=logintest",
			"sasl.oauthbearer.clock.skew.seconds=0",
		}, "\n"))
}

// loginCounter is a client's dialer and its provider of tokens.
type loginCounter struct {
	provider      sarama.AccessTokenProvider
	dials, logins atomic.Int64
}

func (c *loginCounter) Dial(network, address string) (net.Conn, error) {
	c.dials.Add(1)
	return new(net.Dialer).Dial(network, address)
}

func (c *loginCounter) Token() (*sarama.AccessToken, error) {
	c.logins.Add(1)
	return c.provider.Token()
}

func TestOAuthTokensAreRenewedOnOwnKafka(t *testing.T) {
	t.Parallel()
	server := logintest.NewTokenServer(t, httptest.NewServer, 8*time.Second)
	k := oauthKafka(t, server)
	tp := k.missingTopic()
	tp.create(1)
	broker, caFile, _ := strings.Cut(k.run("secured"), ",")
	properties := fmt.Sprintf(`bootstrap.servers=%s
security.protocol=SASL_SSL
ssl.truststore.type=PEM
ssl.truststore.location=%s
sasl.mechanism=OAUTHBEARER
sasl.oauthbearer.token.endpoint.url=%s
sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
  clientId=%q clientSecret=%q extension_logicalCluster="lkc-1";
`, broker, caFile, server.TokenURL(), logintest.ClientID, logintest.ClientSecret)
	file := tempFile(t, properties)
	issueForAnHour := func(audience string) {
		server.Instead(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintf(w, `{"access_token":%q}`, logintest.JWT(0, time.Now().Add(time.Hour), audience))
		})
	}
	// The broker loads its classes while it checks the first token, which on a busy machine could outlast a short one.
	issueForAnHour("kafka")
	assert.Empty(t, summarise(t, 0, "--command-config", file))
	server.Instead(nil)

	client, err := clientconfig.Load(clientconfig.Options{File: file})
	require.NoError(t, err)
	client.Sarama.Consumer.Offsets.Initial = sarama.OffsetOldest
	network := &client.Sarama.Net
	counter := &loginCounter{provider: network.SASL.TokenProvider}
	network.SASL.TokenProvider, network.Proxy.Enable, network.Proxy.Dialer = counter, true, counter
	publisher, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: client.Brokers, OverwriteSaramaConfig: client.Sarama}, nil)
	require.NoError(t, err)
	defer func() { assert.NoError(t, publisher.Close()) }()
	logger := watermill.NewCaptureLogger()
	subscriber, err := millrace.NewSubscriber(millrace.SubscriberConfig{Brokers: client.Brokers, OverwriteSaramaConfig: client.Sarama, ConsumerGroup: "billing"}, logger)
	require.NoError(t, err)
	defer func() { assert.NoError(t, subscriber.Close()) }()
	messages, err := subscriber.Subscribe(t.Context(), tp.name)
	require.NoError(t, err)

	sent := 0
	passOne := func() {
		sent++
		require.NoError(t, publisher.Publish(tp.name, message.NewMessage(strconv.Itoa(sent), nil)))
		// A member that could not log in for a while has lost its partition, and gets earlier messages again.
		for last := ""; last != strconv.Itoa(sent); {
			select {
			case msg := <-messages:
				last = msg.UUID
				msg.Ack()
			case <-time.After(patience):
				require.FailNow(t, "the message has not come")
			}
		}
	}
	// A token is renewed after half of its life, so the first has expired when the fourth is issued.
	for first := server.Issued(); server.Issued() < first+3; {
		passOne()
	}
	assert.Greater(t, counter.logins.Load(), counter.dials.Load(), "no open connection has logged in again")

	// The token server is down for longer than a token lives, and the same clients then go on.
	server.Instead(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	until(t, "the subscriber reports the token server", func() bool {
		return strings.Contains(fmt.Sprint(logger.Captured()), "503 Service Unavailable")
	})
	server.Instead(nil)
	until(t, "there is a token again", func() bool {
		_, err := counter.provider.Token()
		return err == nil
	})
	passOne()
	assert.NotRegexp(t, "s3cr|eyJ", strings.ReplaceAll(fmt.Sprint(logger.Captured()), tp.name, "")) // The random name may have those letters.

	issueForAnHour("another audience")
	refusal := summarise(t, 1, "--command-config", file)
	assert.Contains(t, refusal, "SASL Authentication failed")
	assert.NotContains(t, refusal, "eyJ")
	assert.Contains(t, summarise(t, 1, "--command-config", file, "--sasl-mechanism", "SCRAM-SHA-512", "--sasl-username", "ops", "--sasl-password", "s3cr"),
		"offers the SASL mechanism SCRAM-SHA-512")
}
