package tests

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/millrace/millrace"
)

// scramCluster returns a broker that wants TLS and SCRAM, a user there, and the file of its certificate.
// It is the one in MILLRACE_TEST_SECURED, which must belong to the cluster under test, or else kfake.
func scramCluster(t *testing.T, password string) (tp *topic, broker, user, caFile string) {
	t.Helper()
	user = uniqueName()
	broker, caFile, external := strings.Cut(os.Getenv("MILLRACE_TEST_SECURED"), ",")
	if !external {
		c := newCredentials(t, "127.0.0.1")
		fake := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, user), kfake.EnableSASL(),
			kfake.Superuser("SCRAM-SHA-256", user, password), kfake.Superuser("SCRAM-SHA-512", user, password),
			kfake.TLS(&tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{c.cert.Raw}, PrivateKey: c.key}}}))
		t.Cleanup(fake.Close)
		return &topic{cluster: &cluster{t: t}, name: user}, fake.ListenAddrs()[0], user, tempFile(t, c.certPEM)
	}

	tp = newTopic(t, 1)
	for _, mechanism := range []sarama.ScramMechanismType{sarama.SCRAM_MECHANISM_SHA_256, sarama.SCRAM_MECHANISM_SHA_512} {
		results, err := tp.admin.UpsertUserScramCredentials([]sarama.AlterUserScramCredentialsUpsert{
			{Name: user, Mechanism: mechanism, Iterations: 4096, Salt: []byte("salt"), Password: []byte(password)},
		})
		require.NoError(t, err)
		require.Equal(t, sarama.ErrNoError, results[0].ErrorCode)
	}
	return tp, broker, user, caFile
}

func TestTLSWithSCRAM(t *testing.T) {
	t.Parallel()
	tp, broker, user, caFile := scramCluster(t, secret)
	pool := x509.NewCertPool()
	require.True(t, pool.AppendCertsFromPEM([]byte(readAll(t, caFile))))
	secure := func(config *sarama.Config, mechanism sarama.SASLMechanism, password string) *sarama.Config {
		config.Net.TLS.Enable, config.Net.TLS.Config = true, &tls.Config{RootCAs: pool}
		require.NoError(t, millrace.UseSCRAM(config, mechanism, user, password))
		return config
	}

	var pub *millrace.Publisher
	until(t, "the broker knows the user", func() bool {
		var err error
		pub, err = millrace.NewPublisher(millrace.PublisherConfig{
			Brokers: []string{broker}, OverwriteSaramaConfig: secure(sarama.NewConfig(), sarama.SASLTypeSCRAMSHA512, secret),
		}, nil)
		return err == nil
	})
	require.NoError(t, pub.Publish(tp.name, message.NewMessage("0/0", nil)))
	require.NoError(t, pub.Close())
	config := plain.config([]string{broker}, user)
	secure(config.OverwriteSaramaConfig, sarama.SASLTypeSCRAMSHA256, secret)
	tp.subscribe(config).ackSome(1)
	login := []string{"--brokers", broker, "--tls-ca", caFile, "--sasl-mechanism", "SCRAM-SHA-512", "--sasl-username", user, "--sasl-password"}
	summarise(t, 0, append(login, secret)...)

	config = plain.config([]string{broker}, user)
	secure(config.OverwriteSaramaConfig, sarama.SASLTypeSCRAMSHA256, "s3cr-wrong")
	w := tap(&config)
	sub, _ := newSubscriber(t, config)
	_, err := sub.Subscribe(t.Context(), tp.name)
	refusal := "check the SASL user, password" // kfake only hangs up
	if tp.Broker != nil {
		refusal = "SASL Authentication failed"
		require.ErrorIs(t, err, sarama.ErrSASLAuthenticationFailed)
	}
	require.ErrorContains(t, err, refusal)
	require.NotContains(t, err.Error(), "s3cr")
	require.LessOrEqual(t, w.dialled(), 4)
	require.Contains(t, summarise(t, 1, append(login, "s3cr-wrong")...), refusal)

	require.ErrorContains(t, millrace.UseSCRAM(sarama.NewConfig(), "PLAIN", user, secret), "SCRAM-SHA-256 or")
	require.ErrorContains(t, millrace.UseSCRAM(sarama.NewConfig(), sarama.SASLTypeSCRAMSHA256, user, ""), "empty")
}
