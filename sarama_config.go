package millrace

import (
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/group"
)

// clientID is the client id that watermill-kafka uses, so that quotas and dashboards still match.
const clientID = "watermill"

// DefaultSaramaSubscriberConfig returns the sarama settings that a Subscriber
// uses unless OverwriteSaramaConfig is set. Change the result and pass it there:
//
//	config := DefaultSaramaSubscriberConfig()
//	config.Consumer.Offsets.Initial = sarama.OffsetOldest
func DefaultSaramaSubscriberConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.ClientID = clientID
	config.Consumer.Return.Errors = true
	config.Consumer.Group.Heartbeat.Interval = time.Second // how soon a member hears of a rebalance
	config.Metadata.RefreshFrequency = group.DefaultRefresh
	return config
}

// DefaultSaramaSyncPublisherConfig returns the sarama settings that a Publisher
// uses unless OverwriteSaramaConfig is set. They wait for all in-sync replicas.
func DefaultSaramaSyncPublisherConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.ClientID = clientID
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Retry.Max = 10
	config.Metadata.Retry.Backoff = 2 * time.Second // rides out a leader election
	return config
}

// ownSaramaConfig returns a copy of the user's config, in which a nil MetricRegistry is replaced with one that keeps nothing.
func ownSaramaConfig(config *sarama.Config) *sarama.Config {
	own := *config
	if own.MetricRegistry == nil { // sarama would panic
		own.MetricRegistry = conn.NoMetrics()
	}
	return &own
}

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

// scramLogin is one connection's SCRAM exchange, as sarama asks for it.
type scramLogin struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

// Begin skips SASLprep, as Kafka does; an error of SASLprep would also quote the password.
func (l *scramLogin) Begin(user, password, authzID string) error {
	client, err := l.hash.NewClientUnprepped(user, password, authzID)
	if err == nil {
		l.ClientConversation = client.NewConversation()
	}
	return err
}
