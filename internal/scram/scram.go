// Package scram gives sarama the SCRAM client that it leaves to its users.
package scram

import (
	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
)

// Generator returns a value for Net.SASL.SCRAMClientGeneratorFunc, or nil if the mechanism is not SCRAM.
func Generator(mechanism sarama.SASLMechanism) func() sarama.SCRAMClient {
	hash, ok := map[sarama.SASLMechanism]scram.HashGeneratorFcn{
		sarama.SASLTypeSCRAMSHA256: scram.SHA256,
		sarama.SASLTypeSCRAMSHA512: scram.SHA512,
	}[mechanism]
	if !ok {
		return nil
	}
	return func() sarama.SCRAMClient { return &login{hash: hash} }
}

type login struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

// Begin skips SASLprep, as Kafka does; its error would also quote the password.
func (l *login) Begin(user, password, authzID string) error {
	client, err := l.hash.NewClientUnprepped(user, password, authzID)
	if err == nil {
		l.ClientConversation = client.NewConversation()
	}
	return err
}
