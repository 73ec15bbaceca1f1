package millrace

import (
	"errors"
	"fmt"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
)

// UseSCRAM makes config log in with SASL/SCRAM. mechanism is sarama.SASLTypeSCRAMSHA256 or
// sarama.SASLTypeSCRAMSHA512. It does not turn on TLS: set config.Net.TLS for that.
func UseSCRAM(config *sarama.Config, mechanism sarama.SASLMechanism, user, password string) error {
	hash, ok := map[sarama.SASLMechanism]scram.HashGeneratorFcn{
		sarama.SASLTypeSCRAMSHA256: scram.SHA256,
		sarama.SASLTypeSCRAMSHA512: scram.SHA512,
	}[mechanism]
	switch {
	case config == nil:
		return errors.New("cannot use SCRAM: the config is nil")
	case !ok: // not quoted, since arguments in the wrong order would put a secret here
		return fmt.Errorf("cannot use SCRAM: the mechanism must be %s or %s", sarama.SASLTypeSCRAMSHA256, sarama.SASLTypeSCRAMSHA512)
	case user == "" || password == "":
		return errors.New("cannot use SCRAM: the user or the password is empty")
	}
	sasl := &config.Net.SASL
	sasl.Enable, sasl.Handshake, sasl.Mechanism, sasl.User, sasl.Password = true, true, mechanism, user, password
	sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramLogin{hash: hash} }
	return nil
}

type scramLogin struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

// Begin skips SASLprep, as Kafka does; its error would also quote the password.
func (l *scramLogin) Begin(user, password, authzID string) error {
	client, err := l.hash.NewClientUnprepped(user, password, authzID)
	if err == nil {
		l.ClientConversation = client.NewConversation()
	}
	return err
}
