package conn

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/IBM/sarama"
)

// Explain is NameBrokers for a failure to connect. It adds what to do where the error does not tell.
func Explain(brokers []string, config *sarama.Config, err error) error {
	sasl := &config.Net.SASL
	misnamed, _ := errors.AsType[x509.HostnameError](err)
	switch certificate := misnamed.Certificate; {
	case certificate != nil && len(certificate.DNSNames)+len(certificate.IPAddresses) == 0:
		err = fmt.Errorf("%w; the broker's certificate has only a common name, so issue it again with %s as a subject alternative name, "+
			"or turn off the check of the name, which in client.properties is an empty ssl.endpoint.identification.algorithm", err, misnamed.Host)
	case sasl.Enable && (errors.Is(err, sarama.ErrUnsupportedSASLMechanism) || errors.Is(err, sarama.ErrIllegalSASLState) || causeDropped(err)):
		err = fmt.Errorf("%w; check that the listener offers the SASL mechanism %s", err, sasl.Mechanism)
	case sasl.Enable && errors.Is(err, io.EOF): // Some brokers refuse a login by hanging up.
		err = fmt.Errorf("%w; the broker hung up, so check the SASL user, password and mechanism, and TLS", err)
	}
	return NameBrokers(brokers, err)
}

// causeDropped reports whether sarama has run out of brokers and tells no cause. It keeps the
// network's errors and drops a broker's own, such as the refusal of a SASL handshake.
func causeDropped(err error) bool {
	return errors.Is(err, sarama.ErrOutOfBrokers) && strings.HasSuffix(err.Error(), sarama.ErrOutOfBrokers.Error())
}

// NameBrokers adds the addresses to err. sarama's errors often leave them out.
func NameBrokers(brokers []string, err error) error {
	return fmt.Errorf("brokers %s: %w", strings.Join(brokers, ","), err)
}
