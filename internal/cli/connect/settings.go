// Package connect reads how to reach a cluster: from flags, the environment and a
// client.properties file, in that order. No error or warning quotes a secret.
package connect

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/spf13/pflag"

	"github.com/millrace/millrace"
)

// Settings are the flags' values.
type Settings struct {
	brokers                       []string
	commandConfig                 string
	tls                           bool
	ca, cert, key                 string
	mechanism, username, password string
}

// Declare adds the flags.
func (s *Settings) Declare(flags *pflag.FlagSet) {
	flags.StringSliceVar(&s.brokers, "brokers", nil, "comma-separated `host:port` list")
	flags.StringVar(&s.commandConfig, "command-config", "", "Kafka client.properties `file`, for brokers, TLS and SASL")
	flags.BoolVar(&s.tls, "tls", false, "connect with TLS; implied by the other --tls flags")
	flags.StringVar(&s.ca, "tls-ca", "", "PEM `file` of the authorities to trust, instead of the system's")
	flags.StringVar(&s.cert, "tls-cert", "", "PEM `file` of the client's certificate, for mTLS")
	flags.StringVar(&s.key, "tls-key", "", "PEM `file` of its key, unless that is in the same file")
	flags.StringVar(&s.mechanism, "sasl-mechanism", "", "PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
	flags.StringVar(&s.username, "sasl-username", "", "user to log in as")
	flags.StringVar(&s.password, "sasl-password", "", "its password; prefer MILLRACE_SASL_PASSWORD, which other users cannot see")
}

// FromEnvironment gives each flag that is not on the command line the value of MILLRACE_<ITS_NAME>.
func FromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "MILLRACE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !flag.Changed && flags.Set(flag.Name, value) != nil {
			err = fmt.Errorf("%s is not a valid value for --%s, which takes a %s", name, flag.Name, flag.Value.Type())
		}
	})
	return err
}

// Brokers cleans a list as people type it. Like Kafka's clients, it ignores a prefix such as "PLAINTEXT://".
func Brokers(list []string) (brokers []string, err error) {
	for broker := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(list, ","), ",", " ")) {
		if strings.Contains(broker, "@") {
			return nil, errors.New("--brokers takes host:port, with no user or password")
		}
		if _, address, ok := strings.Cut(broker, "://"); ok {
			broker = strings.TrimSuffix(address, "/")
		}
		if _, _, err := net.SplitHostPort(broker); err != nil {
			return nil, fmt.Errorf("--brokers takes host:port: %w", err)
		}
		brokers = append(brokers, broker)
	}
	return brokers, nil
}

// Resolve returns what to connect with. warn is told of each property that has no effect.
func (s *Settings) Resolve(flags *pflag.FlagSet, warn func(string)) ([]string, *sarama.Config, error) {
	file, err := readProperties(s.commandConfig)
	if err != nil {
		return nil, nil, fmt.Errorf("--command-config: %w", err)
	}
	brokers, err := Brokers([]string{cmp.Or(strings.Join(s.brokers, ","), file.take("bootstrap.servers"))})
	if err != nil {
		return nil, nil, err
	}
	if len(brokers) == 0 {
		return nil, nil, errors.New("no brokers: give --brokers host:port, MILLRACE_BROKERS, or bootstrap.servers in --command-config")
	}

	config := sarama.NewConfig()
	config.ClientID = cmp.Or(file.take("client.id"), "millrace")
	config.Net.DialTimeout, config.Net.ReadTimeout, config.Net.WriteTimeout = 10*time.Second, 15*time.Second, 15*time.Second
	protocol := strings.ToUpper(file.take("security.protocol"))
	if !slices.Contains([]string{"", "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, protocol) {
		return nil, nil, fmt.Errorf("security.protocol %q is not one of PLAINTEXT, SSL, SASL_PLAINTEXT and SASL_SSL", protocol)
	}

	secure := strings.HasSuffix(protocol, "SSL") || s.ca+s.cert+s.key != ""
	if flags.Changed("tls") {
		secure = s.tls
	}
	if config.Net.TLS.Enable = secure; secure {
		if config.Net.TLS.Config, err = s.tlsConfig(file); err != nil {
			return nil, nil, err
		}
	}
	if strings.HasPrefix(protocol, "SASL") || s.mechanism+s.username+s.password != "" {
		if err := s.logIn(config, file); err != nil {
			return nil, nil, err
		}
	}
	for _, warning := range file.unused() {
		warn(s.commandConfig + ": " + warning)
	}
	return brokers, config, nil
}

func (s *Settings) logIn(config *sarama.Config, file properties) error {
	jaas := jaasOptions(file.take("sasl.jaas.config"))
	sasl := &config.Net.SASL
	sasl.Enable = true
	sasl.User = cmp.Or(s.username, jaas["username"], file.take("sasl.username"))
	sasl.Password = cmp.Or(s.password, jaas["password"], file.take("sasl.password"))
	mechanism := cmp.Or(s.mechanism, file.take("sasl.mechanism"), file.take("sasl.mechanisms"), sarama.SASLTypePlaintext)
	sasl.Mechanism = sarama.SASLMechanism(strings.ToUpper(strings.ReplaceAll(mechanism, "_", "-")))
	scram := sasl.Mechanism == sarama.SASLTypeSCRAMSHA256 || sasl.Mechanism == sarama.SASLTypeSCRAMSHA512
	switch {
	case sasl.Mechanism != sarama.SASLTypePlaintext && !scram:
		return fmt.Errorf("sasl.mechanism %q is not supported; PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512 are", mechanism)
	case sasl.User == "":
		return errors.New("SASL needs a user: give --sasl-username, or username in sasl.jaas.config, each of whose lines but the last must end in \\")
	case sasl.Password == "":
		return errors.New("SASL needs a password: give MILLRACE_SASL_PASSWORD, or password in sasl.jaas.config, each of whose lines but the last must end in \\")
	case scram:
		return millrace.UseSCRAM(config, sasl.Mechanism, sasl.User, sasl.Password)
	}
	return nil
}
