package clientconfig

import (
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/youmark/pkcs8"
)

// pemBlock needs no line breaks, which a properties file's continuation lines drop.
var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----`)

// readPEM passes over a block that it cannot read, as Go does in a bundle of authorities, unless there is no other.
func readPEM(text string) (found store, err error) {
	failure := errors.New("it holds no whole PEM certificate or key, from -----BEGIN to -----END")
	for _, block := range pemBlock.FindAllStringSubmatch(text, -1) {
		switch kind, body := block[1], block[2]; {
		case kind == "CERTIFICATE":
			certificate, err := pemCertificate(body)
			if err != nil {
				failure = fmt.Errorf("its certificate cannot be read: %w", err)
				continue
			}
			found.certificates = append(found.certificates, certificate)
		case strings.HasSuffix(kind, "PRIVATE KEY"):
			found.keys = append(found.keys, func(password string) (crypto.PrivateKey, []*x509.Certificate, error) {
				key, err := pemKey(kind, body, password)
				return key, nil, err
			})
		case kind == "PKCS7":
			failure = errors.New("PKCS7 is not supported; convert it with openssl pkcs7 -print_certs")
		}
	}
	if found.certificates == nil && found.keys == nil {
		return store{}, failure
	}
	return found, nil
}

func pemBytes(body string) ([]byte, error) {
	return base64.StdEncoding.DecodeString(strings.Join(strings.Fields(body), ""))
}

func pemCertificate(body string) (*x509.Certificate, error) {
	der, err := pemBytes(body)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

func pemKey(kind, body, password string) (crypto.PrivateKey, error) {
	const convert = "convert it with openssl pkcs8 -topk8 -v2 aes-256-cbc"
	if strings.Contains(body, "Proc-Type:") {
		return nil, errors.New("the key has OpenSSL's old encryption, which is not supported; " + convert)
	}
	der, err := pemBytes(body)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the private key is damaged: %w", err)
	case kind != "ENCRYPTED PRIVATE KEY":
		return parseKey(der)
	case password == "":
		return nil, errors.New("the key is encrypted; give ssl.key.password")
	}
	key, err := pkcs8.ParsePKCS8PrivateKey(der, []byte(password))
	if err != nil {
		return nil, fmt.Errorf("ssl.key.password does not open the key (%w); if the password is right, %s", err, convert)
	}
	return key, nil
}

// parseKey reads the encodings of a key that crypto/tls reads.
func parseKey(der []byte) (crypto.PrivateKey, error) {
	if key, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key, nil
	}
	return nil, errors.New("the private key is damaged, or is not RSA, ECDSA or Ed25519")
}
