package connect

import (
	"bytes"
	"crypto/sha1"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"regexp"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"golang.org/x/text/encoding/charmap"
	"software.sslmate.com/src/go-pkcs12"
)

var pemBlock = regexp.MustCompile(`(?s)(-----BEGIN [A-Z ]+-----)(.*?)(-----END [A-Z ]+-----)`)

// inlinePEM puts back the line breaks that a properties file's continuation lines drop.
func inlinePEM(text string) (blocks []byte) {
	for _, block := range pemBlock.FindAllStringSubmatch(text, -1) {
		blocks = fmt.Appendf(blocks, "%s\n%s\n%s\n", block[1], strings.Join(strings.Fields(block[2]), "\n"), block[3])
	}
	return blocks
}

// readStore returns the content of a PEM, JKS or PKCS12 file as PEM. With no keyPassword it leaves a JKS's keys out.
func readStore(path, password, keyPassword string) ([]byte, error) {
	content, err := readFile(path)
	if err != nil {
		return nil, err
	}
	if text := inlinePEM(string(withoutBOM(content))); text != nil {
		return text, nil
	}
	if bytes.HasPrefix(content, []byte{0xfe, 0xed, 0xfe, 0xed}) {
		return readJKS(content, password, keyPassword)
	}
	text, err := readPKCS12(content, password)
	if err != nil {
		return nil, fmt.Errorf("it is not PEM or JKS, and as PKCS12: %w", err)
	}
	return text, nil
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func readJKS(content []byte, password, keyPassword string) (text []byte, err error) {
	if body := len(content) - sha1.Size; password == "" && body > 0 {
		// With no password Java skips the store's checksum. The library cannot, so it gets the one that it expects.
		sum := sha1.Sum(append([]byte("Mighty Aphrodite"), content[:body]...))
		copy(content[body:], sum[:])
	}
	store := keystore.New(keystore.WithOrderedAliases())
	if err := store.Load(bytes.NewReader(content), latin1(password)); err != nil {
		return nil, fmt.Errorf("the JKS store is damaged, or its password is wrong: %w", err)
	}
	for _, alias := range store.Aliases() {
		if trusted, err := store.GetTrustedCertificateEntry(alias); err == nil {
			text = append(text, encode("CERTIFICATE", trusted.Certificate.Content)...)
		} else if keyPassword != "" {
			entry, err := store.GetPrivateKeyEntry(alias, latin1(keyPassword))
			if err != nil {
				return nil, fmt.Errorf("ssl.key.password does not open the key: %w", err)
			}
			text = encode("PRIVATE KEY", entry.PrivateKey)
			for _, certificate := range entry.CertificateChain {
				text = append(text, encode("CERTIFICATE", certificate.Content)...)
			}
			return text, nil
		}
	}
	return text, nil
}

// latin1 is for the JKS library, which takes each byte of a password as a character.
func latin1(password string) []byte {
	narrow, _ := charmap.ISO8859_1.NewEncoder().Bytes([]byte(password)) // one that does not fit is then refused
	return narrow
}

func readPKCS12(content []byte, password string) (text []byte, err error) {
	key, leaf, certificates, err := pkcs12.DecodeChain(content, password)
	if err == nil {
		var der []byte
		der, err = x509.MarshalPKCS8PrivateKey(key)
		text = append(encode("PRIVATE KEY", der), encode("CERTIFICATE", leaf.Raw)...)
	} else {
		certificates, err = pkcs12.DecodeTrustStore(content, password)
	}
	for _, certificate := range certificates {
		text = append(text, encode("CERTIFICATE", certificate.Raw)...)
	}
	return text, err
}
