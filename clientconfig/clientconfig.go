// Package clientconfig reads how to reach a cluster from a client.properties file and from
// the MILLRACE_* environment, as the millrace command does. The file may be written for Java
// or for librdkafka. No error or warning quotes a secret.
//
// docs/connecting.md lists the properties and the variables.
package clientconfig

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/input"
)

// Options say where Load looks. The zero value reads the environment, and the file that it names.
type Options struct {
	// File is the path of a client.properties file. If it is empty, the file is
	// the one in MILLRACE_COMMAND_CONFIG, if any. A variable overrides its property.
	File string

	// Getenv returns a variable's value, or "" if it is not set. The default is os.Getenv. A program can put
	// its own flags first with it, or give each of two clusters its own variables. The AWS SDK does not use it.
	Getenv func(name string) string

	// ClientID is used unless the file has a client.id. The default is that of millrace.DefaultSaramaSubscriberConfig.
	ClientID string
}

// Client holds what a program needs to connect. Printing it, or encoding it as JSON, shows no secret.
type Client struct {
	// Brokers has at least one host:port.
	Brokers []string

	// Sarama is for the OverwriteSaramaConfig of a Subscriber, a Publisher, a dlq.Queue or a control.Client, and they
	// may share it. It has the defaults of millrace.DefaultSaramaSubscriberConfig, and the Producer and Metadata.Retry
	// of millrace.DefaultSaramaSyncPublisherConfig. Its Net.SASL holds the password, so do not print that.
	Sarama *sarama.Config `json:"-"`

	// SchemaRegistry has an empty URL if no registry is set.
	SchemaRegistry SchemaRegistry

	// Warnings name the properties that have no effect, such as acks or isolation.level. Log them.
	Warnings []string
}

// String leaves the secrets out.
func (c Client) String() string {
	return fmt.Sprintf("{Brokers:%v SchemaRegistry:%v Warnings:%q}", c.Brokers, c.SchemaRegistry, c.Warnings)
}

// Load reads the settings, and the certificates and keys that they name. It does not connect, and starts
// nothing that must be closed. An OAuth token is fetched at the first login, and renewed at later ones.
func Load(options Options) (Client, error) {
	s := &settings{getenv: options.Getenv}
	if s.getenv == nil {
		s.getenv = os.Getenv
	}
	path := cmp.Or(options.File, s.getenv("MILLRACE_COMMAND_CONFIG"))
	if path != "" {
		file, err := readProperties(path)
		if err != nil {
			return Client{}, fmt.Errorf("cannot read the client properties: %w", err)
		}
		s.file, s.providers = file, takeProviders(file)
	}

	client, err := s.cluster(options.ClientID)
	if err = cmp.Or(s.err, err); err != nil { // A value that could not be read is the cause of what has failed after it.
		return Client{}, err
	}
	if client.SchemaRegistry, err = s.optionalRegistry(client.Sarama); err != nil {
		return Client{}, err
	}
	for _, warning := range append(s.warnings, s.unused()...) {
		client.Warnings = append(client.Warnings, cmp.Or(path, "the environment")+": "+warning)
	}
	return client, nil
}

// cluster returns a Client's Brokers and Sarama.
func (s *settings) cluster(clientID string) (Client, error) {
	list := s.find("MILLRACE_BROKERS", "bootstrap.servers", "metadata.broker.list")
	brokers, err := input.Brokers(list.name, list.value)
	if err != nil {
		return Client{}, err
	}
	if len(brokers) == 0 {
		return Client{}, errors.New("no brokers: give MILLRACE_BROKERS as host:port, or bootstrap.servers in a properties file")
	}

	config, publisher := millrace.DefaultSaramaSubscriberConfig(), millrace.DefaultSaramaSyncPublisherConfig()
	config.Producer, config.Metadata.Retry = publisher.Producer, publisher.Metadata.Retry
	config.ClientID = cmp.Or(s.take("client.id"), clientID, config.ClientID)

	given := s.find("security.protocol")
	protocol := strings.ToUpper(given.value)
	if !slices.Contains([]string{"", "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, protocol) {
		return Client{}, fmt.Errorf("%s is not one of PLAINTEXT, SSL, SASL_PLAINTEXT and SASL_SSL", given.quoted())
	}
	secure := strings.HasSuffix(protocol, "SSL") || s.anySet("MILLRACE_TLS_CA", "MILLRACE_TLS_CERT", "MILLRACE_TLS_KEY")
	if strings.HasPrefix(protocol, "SASL") || s.anySet(loginVariables...) {
		msk, err := s.logIn(config, brokers)
		if err != nil {
			return Client{}, err
		}
		secure = secure || msk && protocol == "" // MSK offers IAM only with TLS.
	}
	if choice := s.getenv("MILLRACE_TLS"); choice != "" {
		if secure, err = strconv.ParseBool(choice); err != nil {
			return Client{}, errors.New("MILLRACE_TLS must be true or false")
		}
	}
	if secure {
		config.Net.TLS.Enable = true
		config.Net.TLS.Config, err = tlsSettings{settings: s, variables: true}.config()
	}
	return Client{Brokers: brokers, Sarama: config}, err
}
