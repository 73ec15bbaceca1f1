package schemaregistry

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"
)

// Config says where the registry is and how to log in.
type Config struct {
	// URL is the registry's address, such as "https://registry:8081". It is required. It may be a
	// comma-separated list, which is tried in order. An address may hold a percent-encoded "user:password@".
	URL string

	// Username and Password are sent with HTTP basic authentication, in place of any in URL.
	Username, Password string

	// Token is sent as a bearer token, in place of any login in URL. It cannot be set with Username or Password.
	Token string

	// TLS is used for https addresses. If it is nil, the system's certificate authorities are trusted.
	TLS *tls.Config
}

// servers returns a client for each address in URL.
func (c Config) servers() ([]*server, error) {
	hasLogin := c.Username != "" || c.Password != ""
	if hasLogin && c.Token != "" {
		return nil, errors.New("set either Token, or Username and Password")
	}
	httpClient := newHTTPClient(c.TLS)
	var servers []*server
	for text := range strings.SplitSeq(c.URL, ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		address, ok := parseAddress(strings.TrimSuffix(text, "/"))
		if !ok {
			// The address is not quoted, since any part of it may be a password.
			return nil, fmt.Errorf("address %d of the URL must have the form http[s]://[user:password@]host[:port][/path], "+
				"with the user and the password percent-encoded", len(servers)+1)
		}
		user := address.User
		address.User = nil
		options := []sr.ClientOpt{sr.URLs(address.String()), sr.HTTPClient(httpClient), sr.UserAgent("millrace")}
		switch {
		case c.Token != "":
			options = append(options, sr.BearerToken(c.Token))
		case hasLogin:
			options = append(options, sr.BasicAuth(c.Username, c.Password))
		case user != nil:
			password, _ := user.Password()
			options = append(options, sr.BasicAuth(user.Username(), password))
		}
		client, err := sr.NewClient(options...)
		if err != nil {
			return nil, err
		}
		servers = append(servers, &server{address: address.String(), client: client})
	}
	if len(servers) == 0 {
		return nil, errors.New("the URL is required")
	}
	return servers, nil
}

// parseAddress also refuses what a password with a bare "/", "?" or "#" is parsed as, which errors would go on to quote.
func parseAddress(text string) (*url.URL, bool) {
	address, err := url.Parse(text)
	if err != nil {
		return nil, false
	}
	isHTTP := address.Scheme == "http" || address.Scheme == "https"
	return address, isHTTP && address.Hostname() != "" && !strings.ContainsAny(text, "?#") && !strings.Contains(address.Path, "@")
}
