package clientconfig

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/login"
)

// oauthTokens reads the settings of OAuth's client credentials grant. handler is Java's login callback handler.
func (s *settings) oauthTokens(handler setting, jaas map[string]string) (sarama.AccessTokenProvider, error) {
	const prefix = "sasl.oauthbearer."
	address, err := s.tokenURL(handler)
	if err != nil {
		return nil, err
	}
	// As in Java, a property goes before the JAAS option.
	server := tokenServer{
		url:       address,
		id:        cmp.Or(s.take("MILLRACE_OAUTH_CLIENT_ID", prefix+"client.credentials.client.id", prefix+"client.id"), jaas["clientId"]),
		secret:    cmp.Or(s.take("MILLRACE_OAUTH_CLIENT_SECRET", prefix+"client.credentials.client.secret", prefix+"client.secret"), jaas["clientSecret"]),
		scope:     cmp.Or(s.take("MILLRACE_OAUTH_SCOPE", prefix+"scope"), jaas["scope"]),
		urlEncode: strings.EqualFold(s.take(prefix+"header.urlencode"), "true"),
	}
	s.take(prefix+"method", prefix+"grant.type", prefix+"jwt.retriever.class") // The id and the secret tell the grant.
	switch {
	case server.secret == "" && s.take(prefix+"assertion.file", prefix+"assertion.private.key.file", prefix+"assertion.private.key.pem") != "":
		return nil, errors.New(prefix + "assertion.* is not supported: OAUTHBEARER needs a client id and secret")
	case server.id == "":
		return nil, errors.New("OAUTHBEARER needs a client id: give MILLRACE_OAUTH_CLIENT_ID, " +
			prefix + "client.credentials.client.id, or clientId in " + jaasProperty + continuationHint)
	case server.secret == "":
		return nil, errors.New("OAUTHBEARER needs a client secret: give MILLRACE_OAUTH_CLIENT_SECRET, " +
			prefix + "client.credentials.client.secret, or clientSecret in " + jaasProperty + continuationHint)
	}
	if server.tls, err = s.tokenServerTLS(jaas); err != nil {
		return nil, fmt.Errorf("for the token server: %w", err)
	}
	timeout, err := s.tokenTimeout()
	if err != nil {
		return nil, err
	}
	extensions, err := s.extensions(jaas)
	if err != nil {
		return nil, err
	}
	return login.NewTokens(server.issue, timeout, extensions), nil
}

func (s *settings) tokenURL(handler setting) (*url.URL, error) {
	const property = "sasl.oauthbearer.token.endpoint.url"
	given := s.find("MILLRACE_OAUTH_TOKEN_URL", property)
	ownHandler := handler.value != "" && !strings.HasSuffix(handler.value, ".OAuthBearerLoginCallbackHandler")
	switch {
	case given.value == "" && ownHandler:
		return nil, fmt.Errorf("%s is not supported; OAUTHBEARER needs %s, and a client id and secret", handler.quoted(), property)
	case given.value == "":
		return nil, errors.New("OAUTHBEARER needs a token server: give MILLRACE_OAUTH_TOKEN_URL or " + property)
	case ownHandler:
		s.warnings = append(s.warnings, handler.quoted()+" is ignored: tokens are fetched with the client id and secret")
	}
	return webURL(given)
}

// webURL does not quote a bad URL, which may hold a password.
func webURL(given setting) (*url.URL, error) {
	address, err := url.Parse(strings.TrimSpace(given.value))
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, fmt.Errorf("%s must be a URL that begins with https:// or http://", given.name)
	}
	if strings.Contains(address.Path+address.RawQuery+address.Fragment, "@") { // A password's /, ? or # has ended the host early.
		return nil, fmt.Errorf("%s must be a URL in which the password is percent-encoded", given.name)
	}
	return address, nil
}

// tokenServerTLS takes Java's settings from among the JAAS options, and librdkafka's from https.ca.*. Neither uses the brokers'.
func (s *settings) tokenServerTLS(jaas map[string]string) (*tls.Config, error) {
	if source := s.find("https.ca.location", "https.ca.pem"); source.value != "" {
		pool, err := authorities(source, "")
		return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: pool}, err
	}
	options := &settings{file: maps.Clone(jaas)}
	config, err := tlsSettings{settings: options}.config()
	return config, cmp.Or(options.err, err)
}

// tokenTimeout is the sum of Java's timeouts for connecting and for reading.
func (s *settings) tokenTimeout() (sum time.Duration, err error) {
	for _, name := range []string{"sasl.login.connect.timeout.ms", "sasl.login.read.timeout.ms"} {
		timeout := login.DefaultTimeout / 2
		if given := s.find(name); given.value != "" {
			millis, err := strconv.ParseInt(given.value, 10, 32)
			if err != nil || millis <= 0 {
				return 0, fmt.Errorf("%s is not a number of milliseconds above 0", given.quoted())
			}
			timeout = time.Duration(millis) * time.Millisecond
		}
		sum += timeout
	}
	return sum, nil
}

// extension is RFC 7628's rule for a name=value.
var extension = regexp.MustCompile(`^[A-Za-z]+=[ -~]+$`)

// extensions returns what goes to the broker beside the token, such as Confluent Cloud's logicalCluster.
func (s *settings) extensions(jaas map[string]string) (map[string]string, error) {
	given := s.find("MILLRACE_OAUTH_EXTENSIONS", "sasl.oauthbearer.extensions")
	pairs := splitList(given.value)
	if len(pairs) == 0 {
		given.name = jaasProperty
		for option, value := range jaas {
			if name, ok := strings.CutPrefix(option, "extension_"); ok {
				pairs = append(pairs, name+"="+value)
			}
		}
	}
	extensions := map[string]string{}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		if !extension.MatchString(pair) || name == sarama.SASLExtKeyAuth {
			return nil, fmt.Errorf("each extension in %s must be name=value in ASCII, where the name has only letters and is not auth", given.name)
		}
		extensions[name] = value
	}
	return extensions, nil
}
