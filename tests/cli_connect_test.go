package tests

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"golang.org/x/text/encoding/unicode"
	"software.sslmate.com/src/go-pkcs12"
)

const secret = `s3cr"et ${x};é`

// credentials are a certificate that is its own authority, for both ends.
type credentials struct {
	key             *ecdsa.PrivateKey
	keyDER          []byte
	cert            *x509.Certificate
	keyPEM, certPEM string
}

func newCredentials(t *testing.T, host string) (c credentials) {
	t.Helper()
	var err error
	c.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.ParseIP(host)},
		IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, c.key.Public(), c.key)
	require.NoError(t, err)
	c.cert, err = x509.ParseCertificate(der)
	require.NoError(t, err)
	c.keyDER, err = x509.MarshalPKCS8PrivateKey(c.key)
	require.NoError(t, err)
	c.certPEM = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	c.keyPEM = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: c.keyDER}))
	return c
}

// securedBroker wants mTLS, and a login with any mechanism.
func securedBroker(t *testing.T, c credentials) string {
	t.Helper()
	pool := x509.NewCertPool()
	pool.AddCert(c.cert)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.EnableSASL(),
		kfake.Superuser("PLAIN", "ops", secret), kfake.Superuser("SCRAM-SHA-256", "ops", secret), kfake.Superuser("SCRAM-SHA-512", "ops", secret),
		kfake.TLS(&tls.Config{
			Certificates: []tls.Certificate{{Certificate: [][]byte{c.cert.Raw}, PrivateKey: c.key}},
			ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: pool,
		}))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster.ListenAddrs()[0]
}

// summarise returns the command's standard error, which must not hold the secret.
func summarise(t *testing.T, wantStatus int, args ...string) string {
	t.Helper()
	status, stdout, stderr := runCommand(t.Context(), append([]string{"dlq", "summary", "--topic", "orders.dlq"}, args...)...)
	assert.Equal(t, wantStatus, status, stderr)
	assert.NotContains(t, stdout+stderr, "s3cr")
	return stderr
}

// Not parallel: it sets the environment.
func TestCommandLogsInFromFlagsAndTheEnvironment(t *testing.T) {
	c := newCredentials(t, "127.0.0.1")
	cert := tempFile(t, c.certPEM)
	t.Setenv("MILLRACE_BROKERS", "SASL_SSL://"+securedBroker(t, c))
	t.Setenv("MILLRACE_TLS_CA", cert)
	t.Setenv("MILLRACE_SASL_USERNAME", "ops")
	t.Setenv("MILLRACE_SASL_PASSWORD", secret)
	identity := []string{"--tls-cert", cert, "--tls-key", tempFile(t, c.keyPEM)}
	for _, mechanism := range []string{"PLAIN", "scram-sha-256", "SCRAM-SHA-512"} {
		summarise(t, 0, append(identity, "--sasl-mechanism", mechanism)...)
	}
	require.Regexp(t, "SASL", summarise(t, 1, append(identity, "--sasl-password", "s3cr-wrong")...))
	require.Contains(t, summarise(t, 1, append(identity, "--tls-ca", tempFile(t, newCredentials(t, "127.0.0.1").certPEM))...), "unknown authority")
	require.Contains(t, summarise(t, 1, "--brokers", "ops:s3cr@127.0.0.1:1"), "no user or password")
	summarise(t, 0, "--help")
}

func TestCommandReadsClientPropertiesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	c := newCredentials(t, "127.0.0.1")
	path := func(content []byte, err error) string {
		require.NoError(t, err)
		return filepath.ToSlash(tempFile(t, string(content)))
	}
	jks, jksCert := keystore.New(), keystore.Certificate{Type: "X509", Content: c.cert.Raw}
	require.NoError(t, jks.SetTrustedCertificateEntry("ca", keystore.TrustedCertificateEntry{Certificate: jksCert}))
	require.NoError(t, jks.SetPrivateKeyEntry("me", keystore.PrivateKeyEntry{PrivateKey: c.keyDER, CertificateChain: []keystore.Certificate{jksCert}}, []byte("s3cr-key")))
	var stored bytes.Buffer
	require.NoError(t, jks.Store(&stored, []byte("s3cr-store")))

	login := `# from the platform team
security.protocol = SASL_SSL
sasl.mechanism: SCRAM-SHA-512 
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
    username="ops" \
    password="s3cr\\"et ${x};é";
`
	inline := func(text string) string { return strings.ReplaceAll(strings.TrimSpace(text), "\n", " \\\n  ") + "\n" }
	inlined := func(trusted, own credentials) string {
		return login + "ssl.truststore.type=PEM\nssl.truststore.certificates=" + inline(trusted.certPEM) +
			"ssl.keystore.key=" + inline(own.keyPEM) + "ssl.keystore.certificate.chain=" + inline(own.certPEM)
	}
	stores := func(trust, key string) string {
		return login + "ssl.truststore.password=s3cr-store\nssl.keystore.password=s3cr-store\nssl.key.password=s3cr-key\n" +
			"ssl.truststore.location=" + trust + "\nssl.keystore.location=" + key
	}
	broker := "bootstrap.servers=" + securedBroker(t, c) + "\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(broker + inlined(c, c))
	require.NoError(t, err)
	for name, text := range map[string]string{
		"inline PEM":                     broker + inlined(c, c),
		"CRLF and BOM":                   "\ufeff" + strings.ReplaceAll(broker+inlined(c, c), "\n", "\r\n"),
		"UTF-16":                         utf16,
		"Latin-1":                        broker + strings.ReplaceAll(inlined(c, c), "é", "\xe9"),
		"PEM files":                      broker + stores(path([]byte("\ufeff"+c.certPEM), nil), path([]byte(c.keyPEM+c.certPEM), nil)),
		"JKS":                            broker + stores(path(stored.Bytes(), nil), path(stored.Bytes(), nil)),
		"JKS trusted without a password": broker + stores(path(stored.Bytes(), nil), path(stored.Bytes(), nil)) + "\nssl.truststore.password=",
		"PKCS12": broker + stores(path(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{c.cert}, "s3cr-store")),
			path(pkcs12.Modern.Encode(c.key, c.cert, nil, "s3cr-store"))),
	} {
		assert.Empty(t, summarise(t, 0, "--command-config", tempFile(t, text)), name)
	}

	elsewhere := newCredentials(t, "127.0.0.2")
	misnamed, anyHost := "bootstrap.servers="+securedBroker(t, elsewhere)+"\n", "ssl.endpoint.identification.algorithm=\n"
	require.Contains(t, summarise(t, 0, "--command-config", tempFile(t, misnamed+inlined(elsewhere, elsewhere)+anyHost+"acks=all\ns3cr")), "acks is ignored")
	for want, text := range map[string]string{
		"not 127.0.0.1":                   misnamed + inlined(elsewhere, elsewhere),
		"unknown authority":               misnamed + inlined(c, elsewhere) + anyHost,
		`sasl.mechanism "GSSAPI" is not`:  broker + login + "sasl.mechanism=GSSAPI",
		"security.protocol":               broker + "security.protocol=TLS",
		"SASL needs a password":           broker + strings.Replace(login, `"ops" \`, `"ops"`, 1),
		"not a Java properties file":      broker + `password=s3cr\uZZ`,
		"no such file":                    broker + stores("missing.jks", ""),
		"password is wrong":               broker + stores(path(stored.Bytes(), nil), "") + "\nssl.truststore.password=s3cr",
		"check the TLS and SASL settings": broker,
	} {
		assert.Contains(t, summarise(t, 1, "--command-config", tempFile(t, text)), want)
	}
}
