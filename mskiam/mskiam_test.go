package mskiam_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/clientconfig"
	"github.com/millrace/millrace/internal/logintest"
	_ "github.com/millrace/millrace/mskiam"
)

// No test here is parallel: they set the environment.

const (
	iam    = "sasl.mechanism=AWS_MSK_IAM\nsecurity.protocol=SASL_SSL\n"
	module = "sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required "
	// onLoopback is for tests that do not connect.
	onLoopback = "bootstrap.servers=127.0.0.1:1\n"
)

func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func load(t *testing.T, properties string) (clientconfig.Client, error) {
	return clientconfig.Load(clientconfig.Options{File: file(t, properties)})
}

// signed returns the query of the URL that a token holds.
func signed(t *testing.T, token string) url.Values {
	t.Helper()
	text, err := base64.RawURLEncoding.DecodeString(token)
	require.NoError(t, err)
	address, err := url.Parse(string(text))
	require.NoError(t, err)
	require.Equal(t, "kafka-cluster:Connect", address.Query().Get("Action"))
	require.NotContains(t, string(text), "s3cr")
	return address.Query()
}

// signer returns the access key and the region of the client's next token. It does not connect to the brokers.
func signer(t *testing.T, client clientconfig.Client) string {
	t.Helper()
	token, err := client.Sarama.Net.SASL.TokenProvider.Token()
	require.NoError(t, err)
	scope := strings.Split(signed(t, token.Token).Get("X-Amz-Credential"), "/")
	return scope[0] + " " + scope[2]
}

func mustLoad(t *testing.T, properties string) clientconfig.Client {
	t.Helper()
	client, err := load(t, properties)
	require.NoError(t, err)
	require.Empty(t, client.Warnings)
	return client
}

func TestAPublisherLogsInWithASignedToken(t *testing.T) {
	logintest.IsolateAWS(t)
	t.Setenv("AWS_REGION", "eu-west-1")
	t.Setenv("MILLRACE_TLS", "false")
	for _, properties := range []string{
		iam + module + ";\nsasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler",
		`security.protocol=SASL_SSL
sasl.mechanism=OAUTHBEARER
sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;
sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler
sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler`,
	} {
		broker := logintest.NewBroker(t, 0)
		client := mustLoad(t, "bootstrap.servers="+broker.Address+"\n"+properties)
		publisher, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: client.Brokers, OverwriteSaramaConfig: client.Sarama}, nil)
		require.NoError(t, err)
		require.NoError(t, publisher.Publish("orders", message.NewMessage("1", nil)))
		require.NoError(t, publisher.Close())

		query := signed(t, broker.Logins()[0].Token)
		assert.Regexp(t, `^STATIC/\d{8}/eu-west-1/kafka-cluster/aws4_request$`, query.Get("X-Amz-Credential"))
		assert.Len(t, query.Get("X-Amz-Signature"), 64)
	}
}

func TestTheMechanismAloneTurnsTLSOn(t *testing.T) {
	logintest.IsolateAWS(t)
	t.Setenv("AWS_REGION", "eu-west-1")
	t.Setenv("MILLRACE_SASL_MECHANISM", "AWS_MSK_IAM")
	assert.True(t, mustLoad(t, onLoopback).Sarama.Net.TLS.Enable)
	assert.False(t, mustLoad(t, onLoopback+"security.protocol=SASL_PLAINTEXT").Sarama.Net.TLS.Enable)
}

func TestTheRegionIsTheSettingsThenTheBrokersThenTheSDKs(t *testing.T) {
	logintest.IsolateAWS(t)
	_, err := load(t, onLoopback+iam)
	require.ErrorContains(t, err, "give MILLRACE_AWS_REGION or AWS_REGION")

	t.Setenv("AWS_CONFIG_FILE", file(t, "[default]\nregion=eu-north-1"))
	assert.Equal(t, "STATIC eu-north-1", signer(t, mustLoad(t, onLoopback+iam)))
	for broker, region := range map[string]string{
		"b-1.orders.abc123.c2.kafka.us-east-1.amazonaws.com:9098":        "us-east-1",
		"boot-abc123.c1.kafka-serverless.ap-south-1.amazonaws.com:9098":  "ap-south-1",
		"b-1.kafka.abc123.c2.kafka.cn-northwest-1.amazonaws.com.cn:9098": "cn-northwest-1",
	} {
		t.Setenv("MILLRACE_AWS_REGION", "")
		assert.Equal(t, "STATIC "+region, signer(t, mustLoad(t, iam+"bootstrap.servers="+broker)))
		t.Setenv("MILLRACE_AWS_REGION", "sa-east-1")
		assert.Equal(t, "STATIC sa-east-1", signer(t, mustLoad(t, iam+"bootstrap.servers="+broker)))
	}
}

func TestAProfileIsUsed(t *testing.T) {
	logintest.IsolateAWS(t)
	t.Setenv("AWS_CONFIG_FILE", file(t, "[profile ops]\nregion=eu-north-1\naws_access_key_id=PROFILE\naws_secret_access_key=s3cr"))
	assert.Equal(t, "PROFILE eu-north-1", signer(t, mustLoad(t, onLoopback+iam+module+`awsProfileName="ops";`)))
	_, err := load(t, onLoopback+iam+module+`awsProfileName="misspelt";`)
	assert.ErrorContains(t, err, "misspelt")
}

// grantRole answers as STS does.
func grantRole(w http.ResponseWriter, accessKey string, lifetime time.Duration) {
	_, _ = fmt.Fprintf(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>s3cr</SecretAccessKey>
		<SessionToken>session</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>`,
		accessKey, time.Now().Add(lifetime).UTC().Format(time.RFC3339))
}

func TestARoleIsAssumedAgainBeforeItsCredentialsExpire(t *testing.T) {
	logintest.IsolateAWS(t)
	var assumed atomic.Int32
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Regexp(t, `Credential=CALLER/\d+/us-west-2/sts/`, r.Header.Get("Authorization"))
		assert.Equal(t, []string{"arn:aws:iam::123456789012:role/ops", "billing", "outside"},
			[]string{r.FormValue("RoleArn"), r.FormValue("RoleSessionName"), r.FormValue("ExternalId")})
		grantRole(w, fmt.Sprint("ROLE", assumed.Add(1)), 62*time.Second)
	}))
	defer sts.Close()
	t.Setenv("AWS_ENDPOINT_URL", sts.URL)
	t.Setenv("AWS_REGION", "eu-west-1")
	client := mustLoad(t, onLoopback+iam+module+`awsRoleArn="arn:aws:iam::123456789012:role/ops" awsRoleSessionName="billing" `+
		`awsStsRegion="us-west-2" awsRoleExternalId="outside" awsRoleAccessKeyId="CALLER" awsRoleSecretAccessKey="s3cr";`)
	require.Equal(t, "ROLE1 eu-west-1", signer(t, client))
	require.Eventually(t, func() bool { return signer(t, client) != "ROLE1 eu-west-1" }, 55*time.Second, 50*time.Millisecond)
}

func TestARequestThatSTSLeavesUnansweredIsMadeAgain(t *testing.T) {
	logintest.IsolateAWS(t)
	var asked atomic.Int32
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseForm()) // The server notices a hang-up only once the body is read.
		if asked.Add(1) == 1 {
			<-r.Context().Done()
		}
		grantRole(w, "ROLE", time.Hour)
	}))
	defer sts.Close()
	defer sts.CloseClientConnections()
	t.Setenv("AWS_ENDPOINT_URL", sts.URL)
	t.Setenv("AWS_REGION", "eu-west-1")
	tokens := mustLoad(t, onLoopback+iam+module+`awsRoleArn="arn:aws:iam::123456789012:role/ops";`).Sarama.Net.SASL.TokenProvider
	require.Eventually(t, func() bool {
		_, err := tokens.Token()
		return err == nil
	}, 45*time.Second, 50*time.Millisecond)
}

func TestMissingCredentialsAreNamedAndABadProcessesOutputIsNot(t *testing.T) {
	logintest.IsolateAWS(t)
	t.Setenv("AWS_REGION", "eu-west-1")
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	_, err := mustLoad(t, onLoopback+iam).Sarama.Net.SASL.TokenProvider.Token()
	require.ErrorContains(t, err, "cannot get AWS credentials for MSK IAM")

	t.Setenv("AWS_CONFIG_FILE", file(t, "[default]\ncredential_process=echo SecretAccessKey=s3cr"))
	_, err = mustLoad(t, onLoopback+iam).Sarama.Net.SASL.TokenProvider.Token()
	require.ErrorContains(t, err, "credential_process")
	assert.NotContains(t, err.Error(), "s3cr")
}
