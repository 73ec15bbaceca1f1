package clientconfig

import (
	"bytes"
	"crypto"
	"crypto/sha1"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"golang.org/x/text/encoding/charmap"
	"software.sslmate.com/src/go-pkcs12"
)

// store is the content of a PEM, DER, JKS or PKCS12 file.
type store struct {
	certificates []*x509.Certificate
	keys         []storedKey
}

// storedKey opens a private key. The chain is nil unless the store ties one to the key.
// A trust store's keys are never opened, so they need no password.
type storedKey func(password string) (key crypto.PrivateKey, chain []*x509.Certificate, err error)

func openKey(key crypto.PrivateKey) storedKey {
	return func(string) (crypto.PrivateKey, []*x509.Certificate, error) { return key, nil, nil }
}

// openStore reads the file that a setting names, or the PEM that it holds.
func openStore(source setting, password string) (store, error) {
	if !strings.HasPrefix(source.name, "MILLRACE_") && !strings.HasSuffix(source.name, ".location") {
		return readPEM(source.value)
	}
	if entries, err := os.ReadDir(source.value); err == nil && strings.HasSuffix(source.name, ".ca.location") {
		return readAuthorities(source.value, entries), nil
	}
	content, err := readFile(source.value)
	if err != nil {
		return store{}, err
	}
	found, err := readStore(content, password)
	if err != nil {
		return store{}, fmt.Errorf("%s: %w", source.value, err)
	}
	return found, nil
}

// readAuthorities reads a directory such as /etc/ssl/certs, which librdkafka takes. What else is in it is passed over.
func readAuthorities(directory string, entries []os.DirEntry) (found store) {
	for _, entry := range entries {
		content, _ := readFile(filepath.Join(directory, entry.Name()))
		more, _ := readPEM(string(content))
		found.certificates = append(found.certificates, more.certificates...)
	}
	return found
}

func readStore(content []byte, password string) (store, error) {
	switch text := string(withoutBOM(content)); {
	case len(content) == 0:
		return store{}, errors.New("the file is empty")
	case bytes.HasPrefix(content, []byte{0xfe, 0xed, 0xfe, 0xed}):
		return readJKS(content, password)
	case bytes.HasPrefix(content, []byte{0xce, 0xce, 0xce, 0xce}):
		return store{}, errors.New("JCEKS is not supported; convert the store with keytool -importkeystore -deststoretype PKCS12")
	case strings.Contains(text, "-----BEGIN"):
		return readPEM(text)
	}
	if certificates, err := x509.ParseCertificates(content); err == nil {
		return store{certificates: certificates}, nil
	}
	if key, err := parseKey(content); err == nil {
		return store{keys: []storedKey{openKey(key)}}, nil
	}
	return readPKCS12(content, password)
}

// readJKS counts the certificate of a key entry as trusted, as Java does.
func readJKS(content []byte, password string) (found store, err error) {
	if body := len(content) - sha1.Size; password == "" && body > 0 {
		// With no password Java skips the store's checksum. The library cannot, so it gets the one that it expects.
		sum := sha1.Sum(append([]byte("Mighty Aphrodite"), content[:body]...))
		copy(content[body:], sum[:])
	}
	jks := keystore.New(keystore.WithOrderedAliases(), keystore.WithCaseExactAliases())
	if err := jks.Load(bytes.NewReader(content), latin1(password)); err != nil {
		return store{}, fmt.Errorf("the JKS store is damaged, or its password is wrong: %w", err)
	}
	for _, alias := range jks.Aliases() {
		chain := jksChain(jks, alias)
		if len(chain) == 0 {
			continue
		}
		found.certificates = append(found.certificates, chain[0])
		if jks.IsPrivateKeyEntry(alias) {
			found.keys = append(found.keys, func(password string) (crypto.PrivateKey, []*x509.Certificate, error) {
				entry, err := jks.GetPrivateKeyEntry(alias, latin1(password))
				if err != nil {
					return nil, nil, fmt.Errorf("ssl.key.password does not open the key: %w", err)
				}
				key, err := parseKey(entry.PrivateKey)
				return key, chain, err
			})
		}
	}
	return found, nil
}

// jksChain returns an entry's certificates, up to the first that Go cannot parse. Java's own trust store has some of those.
func jksChain(jks keystore.KeyStore, alias string) (chain []*x509.Certificate) {
	stored, _ := jks.GetPrivateKeyEntryCertificateChain(alias) // It fails for a trusted certificate's entry.
	if trusted, err := jks.GetTrustedCertificateEntry(alias); err == nil {
		stored = []keystore.Certificate{trusted.Certificate}
	}
	for _, raw := range stored {
		certificate, err := x509.ParseCertificate(raw.Content)
		if err != nil {
			break
		}
		chain = append(chain, certificate)
	}
	return chain
}

// latin1 is for the JKS library, which takes each byte of a password as a character.
func latin1(password string) []byte {
	narrow, _ := charmap.ISO8859_1.NewEncoder().Bytes([]byte(password)) // one that does not fit is then refused
	return narrow
}

func readPKCS12(content []byte, password string) (store, error) {
	key, first, others, keyErr := pkcs12.DecodeChain(content, password)
	if keyErr == nil {
		return store{certificates: slices.Insert(others, 0, first), keys: []storedKey{openKey(key)}}, nil
	}
	certificates, err := pkcs12.DecodeTrustStore(content, password)
	switch {
	case err == nil:
		return store{certificates: certificates}, nil
	case errors.Is(keyErr, pkcs12.ErrIncorrectPassword):
		return store{}, errors.New("the PKCS12 store's password is wrong or missing")
	case strings.Contains(keyErr.Error(), "pkcs12: error reading P12 data"): // The rest is a dump of ASN.1.
		return store{}, errors.New("it is damaged, or is not PEM, DER, JKS or PKCS12")
	}
	return store{}, fmt.Errorf("%w; convert the store to PEM with openssl pkcs12", keyErr)
}
