package schemaregistry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
)

const (
	answerTimeout  = 5 * time.Second
	rememberFor    = 30 * time.Second // A failure is repeated for this long before the registry is asked again.
	maxAnswerBytes = 8 << 20
)

var errUnavailable = errors.New("the schema registry is unavailable")

// request asks a server for one schema.
type request func(context.Context, *sr.Client) (sr.Schema, error)

// server is one address of the registry. It is not safe for concurrent use.
type server struct {
	address string // The address holds no login.
	client  *sr.Client

	outage      error // The outage wraps errUnavailable, and answers every request before outageUntil.
	outageUntil time.Time
}

// ask makes a request. Its errors leave out the body of the answer, in which a proxy may repeat the login.
func (s *server) ask(ctx context.Context, r request) (sr.Schema, error) {
	if time.Now().Before(s.outageUntil) {
		return sr.Schema{}, s.outage
	}
	bounded, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answer, err := r(bounded, s.client)
	switch {
	case err == nil && answer.Schema != "":
		return answer, nil
	case ctx.Err() != nil:
		return sr.Schema{}, context.Cause(ctx)
	case bounded.Err() != nil:
		return sr.Schema{}, s.beginOutage(fmt.Errorf("no answer within %s", answerTimeout))
	}
	return sr.Schema{}, s.explain(err)
}

// explain words why an answer held no schema, and begins an outage if other schemas would fare no better.
func (s *server) explain(err error) error {
	if refusal, ok := errors.AsType[*sr.ResponseError](err); ok {
		status := fmt.Sprintf("%d %s", refusal.StatusCode, http.StatusText(refusal.StatusCode))
		switch refusal.StatusCode {
		case http.StatusNotFound:
			return fmt.Errorf("not found in the registry at %s", s.address)
		case http.StatusUnauthorized:
			return s.beginOutage(fmt.Errorf("%s; check the user and password, or the token", status))
		case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
			return s.beginOutage(errors.New(status))
		}
		return fmt.Errorf("the registry at %s answered %s", s.address, status)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return s.beginOutage(failure.Err)
	}
	if _, ok := errors.AsType[*net.OpError](err); ok || errors.Is(err, io.ErrUnexpectedEOF) {
		return s.beginOutage(errors.New("the answer was cut off"))
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("the answer of the registry at %s is larger than %d MiB", s.address, maxAnswerBytes>>20)
	}
	return fmt.Errorf("the answer of the registry at %s is not an Avro, Protobuf or JSON schema", s.address)
}

func (s *server) beginOutage(cause error) error {
	s.outage = fmt.Errorf("%w at %s: %w", errUnavailable, s.address, cause)
	s.outageUntil = time.Now().Add(rememberFor)
	return s.outage
}

// newHTTPClient returns a client that keeps no connection open, since requests are few. It follows
// no redirect, so that a login goes only to the addresses that were configured.
func newHTTPClient(config *tls.Config) *http.Client {
	return &http.Client{
		Transport:     boundedAnswers{&http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config.Clone(), DisableKeepAlives: true, TLSHandshakeTimeout: 2 * answerTimeout}},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// boundedAnswers fails the reading of an answer after maxAnswerBytes.
type boundedAnswers struct{ next http.RoundTripper }

func (b boundedAnswers) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxAnswerBytes)
	return response, nil
}
