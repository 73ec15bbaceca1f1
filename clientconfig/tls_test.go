package clientconfig_test

import (
	"crypto/x509"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

const ssl = "security.protocol=SSL\n"

// escaped is a PEM on one line of a properties file.
func escaped(text string) string { return strings.ReplaceAll(text, "\n", `\n`) + "\n" }

func TestAuthoritiesAreReadInEveryForm(t *testing.T) {
	t.Parallel()
	authority, other := newAuthority(), newAuthority()
	server, own := authority.issue("broker", loopback), authority.issue("ops")
	cluster := startBroker(t, kfake.TLS(authority.serverConfig(server))) + ssl + "ssl.keystore.location=" + file(t, own.keyPEM()+own.certPEM()) + "\n"
	at := func(content []byte) string { return "ssl.truststore.location=" + file(t, content) }
	for name, trust := range map[string]string{
		"a JKS with only the authority's key entry": at(jksOf(authority)) + "\nssl.truststore.password=s3cr",
		"the broker's own JKS, with no password":    at(jksOf(server)),
		"the broker's own PKCS12":                   at(must(pkcs12.Modern.Encode(server.key, server.chain[0], nil, "s3cr"))) + "\nssl.truststore.password=s3cr",
		"DER":                                       at(authority.chain[0].Raw),
		"a bundle with text and a bad certificate":  at([]byte("Bag Attributes\n" + pemOf("CERTIFICATE", []byte("bad")) + other.certPEM() + authority.certPEM())),
		"librdkafka's inline PEM":                   "ssl.ca.pem=" + escaped(authority.certPEM()),
		"librdkafka's directory":                    "ssl.ca.location=" + filepath.ToSlash(filepath.Dir(file(t, authority.certPEM()))),
	} {
		assert.NoError(t, publish(t, load(t, cluster+trust, nil)), name)
	}
	// Java trusts a key entry's own certificate, and not those above it.
	assert.ErrorContains(t, publish(t, load(t, cluster+at(jksOf(own)), nil)), "unknown authority")
	assert.Nil(t, load(t, cluster+"ssl.ca.location=probe", nil).Sarama.Net.TLS.Config.RootCAs)
}

func TestTheClientsKeyIsReadInEveryForm(t *testing.T) {
	t.Parallel()
	authority, stranger := newAuthority(), newAuthority()
	middle := authority.issue("middle")
	own := middle.issue("ops")
	chain := own.certPEM() + middle.certPEM()
	cluster := startBroker(t, kfake.TLS(authority.serverConfig(authority.issue("broker", loopback)))) + ssl + "ssl.ca.location=" + file(t, authority.certPEM()) + "\n"
	at := func(content []byte) string {
		return "ssl.keystore.password=s3cr\nssl.keystore.location=" + file(t, content)
	}
	encrypted := pemOf("ENCRYPTED PRIVATE KEY", must(pkcs8.MarshalPrivateKey(own.key, []byte("s3cr-key"), nil)))
	for name, keys := range map[string]string{
		"a JKS whose second key is the right one": at(jksOf(stranger, own)),
		"a PKCS12 that begins with another":       at(must(pkcs12.Modern.Encode(own.key, stranger.chain[0], []*x509.Certificate{middle.chain[0], own.chain[0]}, "s3cr"))),
		"a PEM chain from the top down":           at([]byte(authority.certPEM() + middle.certPEM() + own.certPEM() + own.keyPEM())),
		"an encrypted PEM key":                    at([]byte(encrypted+chain)) + "\nssl.key.password=s3cr-key",
		"a key in DER":                            "ssl.certificate.location=" + file(t, chain) + "\nssl.key.location=" + file(t, own.keyDER()),
		"a key in SEC 1":                          at([]byte(pemOf("EC PARAMETERS", []byte{1}) + pemOf("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(own.key))) + chain)),
		"librdkafka's inline PEM":                 "ssl.certificate.pem=" + escaped(chain) + "ssl.key.pem=" + escaped(own.keyPEM()),
	} {
		client := load(t, cluster+keys, nil)
		assert.NoError(t, publish(t, client), name)
		shown := client.Sarama.Net.TLS.Config.Certificates
		assert.Equal(t, [][]byte{own.chain[0].Raw, middle.chain[0].Raw}, shown[len(shown)-1].Certificate[:2], name)
	}
}

func TestABrokersCertificateWithOnlyACommonNameGetsAdviceThatWorks(t *testing.T) {
	t.Parallel()
	authority := newAuthority()
	own := authority.issue("ops")
	for _, host := range []string{"localhost", "127.0.0.1"} {
		broker := startBroker(t, kfake.TLS(authority.serverConfig(authority.issue(host))))
		properties := strings.Replace(broker, "127.0.0.1", host, 1) + ssl +
			"ssl.ca.location=" + file(t, authority.certPEM()) + "\nssl.keystore.location=" + file(t, own.keyPEM()+own.certPEM()) + "\n"
		err := publish(t, load(t, properties, nil))
		assert.ErrorContains(t, err, "issue it again with "+host+" as a subject alternative name")
		assert.ErrorContains(t, err, "an empty ssl.endpoint.identification.algorithm")
		assert.NoError(t, publish(t, load(t, properties+"ssl.endpoint.identification.algorithm=", nil)))
	}
}

func TestAStoreThatCannotBeUsedSaysWhy(t *testing.T) {
	t.Parallel()
	own, other := newAuthority(), newAuthority()
	trust := func(content string) string {
		return anyBroker + ssl + "ssl.truststore.location=" + file(t, content) + "\n"
	}
	keys := func(content string) string {
		return anyBroker + ssl + "ssl.keystore.location=" + file(t, content) + "\n"
	}
	p12 := string(must(pkcs12.Modern.Encode(own.key, own.chain[0], nil, "s3cr")))
	encrypted := pemOf("ENCRYPTED PRIVATE KEY", must(pkcs8.MarshalPrivateKey(own.key, []byte("s3cr"), nil))) + own.certPEM()
	refused(t, map[string]string{
		"ssl.truststore.location: open probe":   anyBroker + ssl + "ssl.truststore.location=probe",
		"the file is empty":                     trust(""),
		"is not PEM, DER, JKS or PKCS12":        trust("s3cr"),
		"it is damaged":                         trust(p12[:100]),
		"JCEKS is not supported":                trust("\xce\xce\xce\xce"),
		"openssl pkcs7":                         trust(pemOf("PKCS7", []byte{1})),
		"no whole PEM certificate":              trust(own.certPEM()[:100]),
		"its certificate cannot be read":        trust(pemOf("CERTIFICATE", []byte{1})),
		"it holds no certificate":               trust(own.keyPEM()),
		"PKCS12 store's password is wrong":      trust(p12) + "ssl.truststore.password=s3cr-wrong",
		"there is no private key":               keys(own.certPEM()),
		"there is no certificate":               keys(own.keyPEM()),
		"does not match the certificate":        keys(own.keyPEM() + other.certPEM()),
		"encrypted; give ssl.key.password":      keys(encrypted),
		"does not open the key (pkcs8":          keys(encrypted) + "ssl.key.password=s3cr-wrong",
		"ssl.key.password does not open the ke": keys(string(jksOf(own))) + "ssl.key.password=s3cr-wrong",
		"OpenSSL's old encryption":              keys(strings.Replace(own.keyPEM(), "\n", "\nProc-Type: 4,ENCRYPTED\n", 1) + own.certPEM()),
		"the private key is damaged":            keys(pemOf("PRIVATE KEY", []byte("s3cr")) + own.certPEM()),
		"ssl.keystore.key: it holds no whole":   anyBroker + ssl + "ssl.keystore.key=" + own.keyPEM(),
	})
}
