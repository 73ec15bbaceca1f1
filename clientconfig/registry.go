package clientconfig

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/IBM/sarama"
)

// SchemaRegistry says how to reach a Schema Registry. Printing it, or encoding it as JSON, shows no secret.
type SchemaRegistry struct {
	// URL is one address or a comma-separated list, as schemaregistry.Config takes it. It has no user or password in it.
	URL string

	// Username and Password are for basic authentication. Confluent Cloud calls them an API key and its secret.
	Username string
	Password string `json:"-"`

	// Token is a bearer token. It is empty if there is a Username.
	Token string `json:"-"`

	// TLS is nil unless the file has schema.registry.ssl.* properties.
	TLS *tls.Config `json:"-"`
}

// String leaves the secrets out.
func (r SchemaRegistry) String() string {
	return fmt.Sprintf("{URL:%s Username:%s}", r.URL, r.Username)
}

// GoString leaves the secrets out.
func (r SchemaRegistry) GoString() string { return "clientconfig.SchemaRegistry" + r.String() }

const registryPrefix = "schema.registry."

// optionalRegistry fails only for a registry that the environment asks for. One that is
// merely in the file gives a warning instead, since the program may have no use for it.
func (s *settings) optionalRegistry(cluster *sarama.Config) (SchemaRegistry, error) {
	registry, err := s.registry(cluster)
	switch err = cmp.Or(s.err, err); {
	case err == nil:
		return registry, nil
	case s.anySet("MILLRACE_SCHEMA_REGISTRY"):
		return SchemaRegistry{}, err
	}
	s.warnings = append(s.warnings, "the Schema Registry is not used: "+err.Error())
	return SchemaRegistry{}, nil
}

// nextURL parts a list of URLs. A comma alone may belong to a password.
var nextURL = regexp.MustCompile(`(?i),[\s,]*(https?://)`)

// registryAt returns a registry with the URLs of a list, and the login that is in the first. It leaves
// out a URL with another login, so that no server is sent a password that was meant for another.
func (s *settings) registryAt(list setting) (registry SchemaRegistry, err error) {
	const separator = "\x00" // No URL may have it.
	var urls []string
	for i, text := range strings.Split(nextURL.ReplaceAllString(list.value, separator+"$1"), separator) {
		address, err := webURL(setting{list.name, strings.Trim(text, ", ")})
		if err != nil {
			return SchemaRegistry{}, err
		}
		username := address.User.Username()
		password, _ := address.User.Password()
		address.User = nil
		switch {
		case address.Hostname() == "" || strings.ContainsAny(address.String(), ",?#"): // schemaregistry.New would refuse it.
			return SchemaRegistry{}, fmt.Errorf("each URL in %s must have the form http[s]://[user:password@]host[:port][/path]", list.name)
		case i == 0:
			registry.Username, registry.Password = username, password
		case username != registry.Username || password != registry.Password:
			s.warnings = append(s.warnings, fmt.Sprintf("URL %d of %s is ignored, since its user and password are not those of the first", i+1, list.name))
			continue
		}
		urls = append(urls, address.String())
	}
	registry.URL = strings.Join(urls, ",")
	return registry, nil
}

func (s *settings) registry(cluster *sarama.Config) (registry SchemaRegistry, err error) {
	given := s.find("MILLRACE_SCHEMA_REGISTRY", registryPrefix+"url")
	if given.value == "" {
		return registry, nil
	}
	if registry, err = s.registryAt(given); err != nil {
		return registry, err
	}
	if err := s.registryLogin(&registry, cluster); err != nil {
		return registry, err
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(s.file)), func(name string) bool { return strings.HasPrefix(name, registryPrefix+"ssl.") }) {
		registry.TLS, err = tlsSettings{settings: s, prefix: registryPrefix}.config()
	}
	return registry, err
}

// registryLogin completes a registry that has the user and password of its URL, if any.
func (s *settings) registryLogin(registry *SchemaRegistry, cluster *sarama.Config) error {
	find := func(name string) setting { return s.find(name, registryPrefix+name) }
	source, userInfo := find("basic.auth.credentials.source"), find("basic.auth.user.info")
	tokenSource, token := find("bearer.auth.credentials.source"), find("bearer.auth.token")

	switch strings.ToUpper(source.value) {
	case "URL":
	case "SASL_INHERIT":
		registry.Username, registry.Password = cluster.Net.SASL.User, cluster.Net.SASL.Password
	case "USER_INFO", "":
		if userInfo.value != "" && (source.value != "" || registry.Username == "") {
			var ok bool
			if registry.Username, registry.Password, ok = strings.Cut(userInfo.value, ":"); !ok {
				return fmt.Errorf("%s must be user:password", userInfo.name)
			}
		}
	default:
		return fmt.Errorf("%s is not one of USER_INFO, URL and SASL_INHERIT", source.quoted())
	}
	registry.Username = cmp.Or(s.getenv("MILLRACE_SCHEMA_REGISTRY_USERNAME"), registry.Username)
	registry.Password = cmp.Or(s.getenv("MILLRACE_SCHEMA_REGISTRY_PASSWORD"), registry.Password)

	switch {
	case registry.Username != "":
		if token.value != "" {
			s.warnings = append(s.warnings, token.name+" is ignored, since the Schema Registry has a user")
		}
	case registry.Password != "":
		return errors.New("the Schema Registry has a password and no user: give MILLRACE_SCHEMA_REGISTRY_USERNAME")
	case tokenSource.value != "" && !strings.EqualFold(tokenSource.value, "STATIC_TOKEN"):
		return fmt.Errorf("%s is not supported; STATIC_TOKEN is", tokenSource.quoted())
	default:
		registry.Token = token.value
	}
	return nil
}
