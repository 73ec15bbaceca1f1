package clientconfig

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// tlsSettings are the ssl.* properties of the brokers, the Schema Registry or the token server.
type tlsSettings struct {
	settings  *settings
	prefix    string // goes before each property's name
	variables bool   // says that the MILLRACE_TLS_* variables apply
}

func (t tlsSettings) find(names ...string) setting {
	var own []string
	for _, name := range names {
		if !strings.HasPrefix(name, "MILLRACE_") {
			own = append(own, t.prefix+name)
		} else if t.variables {
			own = append(own, name)
		}
	}
	return t.settings.find(own...)
}

func (t tlsSettings) config() (config *tls.Config, err error) {
	config = &tls.Config{MinVersion: tls.VersionTLS12}
	t.find("ssl.truststore.type") // The content tells the type.
	trusted := t.find("MILLRACE_TLS_CA", "ssl.truststore.location", "ssl.ca.location", "ssl.truststore.certificates", "ssl.ca.pem")
	if config.RootCAs, err = authorities(trusted, t.find("ssl.truststore.password").value); err != nil {
		return nil, err
	}
	if config.Certificates, err = t.identities(); err != nil {
		return nil, err
	}

	// Empty turns off the check of the host's name, but not that of its certificate.
	const hostCheck = "ssl.endpoint.identification.algorithm"
	_, given := t.settings.file[t.prefix+hostCheck]
	if algorithm := t.find(hostCheck).value; given && (algorithm == "" || algorithm == "none") {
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
func authorities(source setting, password string) (*x509.CertPool, error) {
	if source.value == "" || source.value == "probe" && strings.HasSuffix(source.name, ".ca.location") { // "probe" is librdkafka's word for the system's.
		return nil, nil
	}
	trusted, err := openStore(source, password)
	if err == nil && len(trusted.certificates) == 0 {
		err = errors.New("it holds no certificate")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the trusted authorities from %s: %w", source.name, err)
	}
	pool := x509.NewCertPool()
	for _, certificate := range trusted.certificates {
		pool.AddCert(certificate)
	}
	return pool, nil
}

// identities returns the client's certificates, if it has any. A server is shown the first that it would accept.
func (t tlsSettings) identities() ([]tls.Certificate, error) {
	t.find("ssl.keystore.type")
	password := t.find("ssl.keystore.password").value
	keyPassword := cmp.Or(t.find("ssl.key.password").value, password)
	certificate := t.find("MILLRACE_TLS_CERT", "ssl.keystore.location", "ssl.certificate.location", "ssl.keystore.certificate.chain", "ssl.certificate.pem")
	key := t.find("MILLRACE_TLS_KEY", "ssl.key.location", "ssl.keystore.key", "ssl.key.pem")

	var own store
	var names []string
	for _, source := range []setting{certificate, key} {
		if source.value == "" {
			continue
		}
		more, err := openStore(source, password)
		if err != nil {
			return nil, fmt.Errorf("cannot read the client's certificate or key from %s: %w", source.name, err)
		}
		own.certificates, own.keys = slices.Concat(own.certificates, more.certificates), slices.Concat(own.keys, more.keys)
		names = append(names, source.name)
	}
	if names == nil {
		return nil, nil
	}
	identities, err := own.identities(keyPassword)
	if err != nil {
		return nil, fmt.Errorf("mTLS needs the client's certificate and its key, from %s: %w", strings.Join(names, " and "), err)
	}
	return identities, nil
}
