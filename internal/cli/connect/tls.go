package connect

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

func (s *Settings) tlsConfig(file properties) (config *tls.Config, err error) {
	config = &tls.Config{MinVersion: tls.VersionTLS12}
	if config.RootCAs, err = s.authorities(file); err != nil {
		return nil, err
	}
	if config.Certificates, err = s.identity(file); err != nil {
		return nil, err
	}

	// Empty turns off the check of the host's name, but not that of its certificate.
	const hostCheck = "ssl.endpoint.identification.algorithm"
	_, given := file[hostCheck]
	if algorithm := file.take(hostCheck); given && (algorithm == "" || algorithm == "none") {
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		}
	}
	return config, nil
}

// authorities returns nil for the system's.
func (s *Settings) authorities(file properties) (*x509.CertPool, error) {
	file.take("ssl.truststore.type") // the content tells
	password, inline := file.take("ssl.truststore.password"), file.take("ssl.truststore.certificates")
	path := cmp.Or(s.ca, file.take("ssl.truststore.location"), file.take("ssl.ca.location"))
	if path == "" && inline == "" {
		return nil, nil
	}
	text, err := inlinePEM(inline), error(nil)
	if path != "" {
		text, err = readStore(path, password, "")
	}
	pool := x509.NewCertPool()
	if err == nil && !pool.AppendCertsFromPEM(text) {
		err = errors.New("it holds no certificate")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the trusted authorities from %s: %w", cmp.Or(path, "ssl.truststore.certificates"), err)
	}
	return pool, nil
}

// identity returns the client's certificate, if it has one.
func (s *Settings) identity(file properties) ([]tls.Certificate, error) {
	file.take("ssl.keystore.type")
	password := file.take("ssl.keystore.password")
	keyPassword := cmp.Or(file.take("ssl.key.password"), password)
	text := inlinePEM(file.take("ssl.keystore.certificate.chain") + file.take("ssl.keystore.key"))
	paths := []string{cmp.Or(s.cert, file.take("ssl.keystore.location"), file.take("ssl.certificate.location")), cmp.Or(s.key, file.take("ssl.key.location"))}
	if paths[0] != "" {
		text = nil
	}
	for _, path := range paths {
		if path != "" {
			more, err := readStore(path, password, keyPassword)
			if err != nil {
				return nil, fmt.Errorf("cannot read the client's certificate or key from %s: %w", path, err)
			}
			text = append(append(text, '\n'), more...)
		}
	}
	switch {
	case len(text) == 0:
		return nil, nil
	case bytes.Contains(text, []byte("ENCRYPTED")):
		return nil, errors.New("ssl.key.password is not supported for a PEM key: decrypt the key, or use a PKCS12 store")
	}
	certificate, err := tls.X509KeyPair(text, text)
	if err != nil {
		return nil, fmt.Errorf("mTLS needs the client's certificate and its key, from %s: %w", cmp.Or(paths[0], paths[1], "ssl.keystore.key"), err)
	}
	return []tls.Certificate{certificate}, nil
}
