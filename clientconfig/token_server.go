package clientconfig

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// tokenServer issues tokens for a client's id and secret.
type tokenServer struct {
	url               *url.URL
	id, secret, scope string
	urlEncode         bool // says to encode the id and the secret, as RFC 6749 asks and as Java and librdkafka by default do not
	tls               *tls.Config
}

// issue is a login.Issue.
func (s tokenServer) issue(ctx context.Context) (string, time.Time, error) {
	grant := clientcredentials.Config{
		TokenURL: s.url.String(), ClientID: s.id, ClientSecret: s.secret, Scopes: strings.Fields(s.scope), AuthStyle: oauth2.AuthStyleInHeader,
	}
	// A redirect is not followed, since the secret would go along.
	client := &http.Client{Transport: s, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	token, err := grant.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	if err != nil {
		return "", time.Time{}, fmt.Errorf("cannot get an OAuth token from %s://%s%s: %w", s.url.Scheme, s.url.Host, s.url.Path, tokenFailure(ctx, err))
	}
	return token.AccessToken, expiry(token), nil
}

// RoundTrip keeps no connection open, since nobody would close it.
func (s tokenServer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Accept", "application/json")
	if !s.urlEncode {
		request.SetBasicAuth(s.id, s.secret)
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: s.tls, DisableKeepAlives: true}
	return transport.RoundTrip(request)
}

// expiry returns the earlier of the ends that the server and the token itself state. A token with neither is kept for a minute.
func expiry(token *oauth2.Token) time.Time {
	var claims struct{ Exp float64 }
	if parts := strings.Split(token.AccessToken, "."); len(parts) == 3 { // A token that is no JWT has no claims.
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims)
	}
	ends := slices.DeleteFunc([]time.Time{token.Expiry, time.Unix(int64(claims.Exp), 0)}, time.Now().After)
	if len(ends) == 0 {
		return time.Now().Add(time.Minute)
	}
	return slices.MinFunc(ends, time.Time.Compare)
}

// tokenFailure returns the cause of err with none of the server's own text, which may echo the secret in any encoding.
func tokenFailure(ctx context.Context, err error) error {
	if answer, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return tokenRefusal(answer)
	}
	if ctx.Err() != nil {
		return errors.New("it has not answered in time")
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%s; name its authority in https.ca.location, or in ssl.truststore.location within %s", untrusted.Error(), jaasProperty)
	}
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		return http.ErrSchemeMismatch
	case errors.Is(err, io.EOF):
		return errors.New("it has hung up")
	}
	return errors.New("its answer is not JSON with an access_token; check the URL")
}

// refusalAdvice is keyed by the error codes of RFC 6749.
var refusalAdvice = map[string]string{
	"invalid_client":         "check the client id and secret",
	"invalid_grant":          "check the client id and secret",
	"invalid_request":        "check the URL and the scope",
	"invalid_scope":          "check the scope",
	"access_denied":          "check the client id and secret, and the client's rights",
	"unauthorized_client":    "check the secret, and that the client may use the client_credentials grant",
	"unsupported_grant_type": "the server must offer the client_credentials grant",
}

func tokenRefusal(answer *oauth2.RetrieveError) error {
	status := answer.Response.StatusCode
	text := fmt.Sprintf("it has answered %d %s", status, http.StatusText(status))
	if advice, known := refusalAdvice[answer.ErrorCode]; known {
		text += ", " + answer.ErrorCode + "; " + advice
	}
	if status == http.StatusBadRequest || status == http.StatusUnauthorized { // No other broker need be tried.
		return refusedLogin(text)
	}
	return errors.New(text)
}

// refusedLogin counts as sarama.ErrSASLAuthenticationFailed, whose own text would blame the broker.
type refusedLogin string

func (r refusedLogin) Error() string { return string(r) }
func (refusedLogin) Unwrap() error   { return sarama.ErrSASLAuthenticationFailed }
