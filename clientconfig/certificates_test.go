package clientconfig_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
)

var loopback = net.IPv4(127, 0, 0, 1)

// identity is a key with its certificate. It can issue others.
type identity struct {
	key   *ecdsa.PrivateKey
	chain []*x509.Certificate // begins with its own
}

func newAuthority() identity { return identity{}.issue(rand.Text()) }

// issue signs with the new key itself if id is the zero identity.
func (id identity) issue(name string, addresses ...net.IP) identity {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IPAddresses: addresses, IsCA: true, BasicConstraintsValid: true,
	}
	parent, signer := template, key
	if id.key != nil {
		parent, signer = id.chain[0], id.key
	}
	certificate := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer))))
	return identity{key, append([]*x509.Certificate{certificate}, id.chain...)}
}

// serverConfig is for a server that shows own, and wants a certificate that id has issued.
func (id identity) serverConfig(own identity) *tls.Config {
	pool := x509.NewCertPool()
	pool.AddCert(id.chain[0])
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{own.chain[0].Raw}, PrivateKey: own.key}},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: pool,
	}
}

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func (id identity) certPEM() string { return pemOf("CERTIFICATE", id.chain[0].Raw) }
func (id identity) keyDER() []byte  { return must(x509.MarshalPKCS8PrivateKey(id.key)) }
func (id identity) keyPEM() string  { return pemOf("PRIVATE KEY", id.keyDER()) }

// jksOf returns a store with only key entries, in the given order. Its password is "s3cr".
func jksOf(identities ...identity) []byte {
	const password = "s3cr"
	store := keystore.New()
	for i, own := range identities {
		entry := keystore.PrivateKeyEntry{PrivateKey: own.keyDER()}
		for _, certificate := range own.chain {
			entry.CertificateChain = append(entry.CertificateChain, keystore.Certificate{Type: "X509", Content: certificate.Raw})
		}
		must(0, store.SetPrivateKeyEntry(string(rune('a'+i)), entry, []byte(password)))
	}
	var stored bytes.Buffer
	must(0, store.Store(&stored, []byte(password)))
	return stored.Bytes()
}
