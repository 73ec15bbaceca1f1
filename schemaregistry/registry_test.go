package schemaregistry

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/registrytest"
)

// with returns the rig with a new Codec.
func (r rig) with(config Config) rig {
	r.tb.Helper()
	codec, err := New(config)
	require.NoError(r.tb, err)
	return rig{r.Registry, r.tb, codec}
}

// seven returns the value 7 under a new schema.
func (r rig) seven() []byte { return r.Add(registrytest.Avro, `"long"`).Frame(avroLong(7)) }

func answering(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestCallsAtOnceShareOneRequest(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	value := r.seven()
	assert.Zero(t, r.Requests())
	var calls sync.WaitGroup
	for range 20 {
		calls.Go(func() {
			text, err := r.show(value)
			assert.NoError(t, err)
			assert.Equal(t, "7", text)
		})
	}
	calls.Wait()
	assert.Equal(t, 1, r.Requests())
}

func TestAnAnswerWithoutASchemaIsExplained(t *testing.T) {
	t.Parallel()
	for want, answer := range map[string]http.HandlerFunc{
		"answered 403 Forbidden":                  answering(403, ""),
		"answered 500 Internal Server Error":      answering(500, ""),
		"is not an Avro, Protobuf or JSON schema": answering(200, "<html>"),
		"is not an Avro":                          answering(200, "{}"),
		"is not an":                               answering(200, `{"schemaType":"XML","schema":"<a/>"}`),
		"is larger than 8 MiB":                    answering(200, strings.Repeat(" ", maxAnswerBytes+1)),
		"it does not compile":                     answering(200, `{"schema":"{"}`),
		"answered 302 Found":                      http.RedirectHandler("/login", http.StatusFound).ServeHTTP,
		"the answer was cut off":                  func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "9") },
	} {
		r := newRig(t)
		r.Override(answer)
		_, err := r.show(r.seven())
		assert.ErrorContains(t, err, want)
	}
}

func TestReferencesThatAreMissingOrGoInACircleGiveAnError(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	circle := r.Add(registrytest.Protobuf, `syntax = "proto3"; import "a.proto"; message M {}`, registrytest.Schema{ID: 1}.As("a.proto"))
	_, err := r.show(firstMessage(circle))
	require.ErrorContains(t, err, "cycle")

	_, err = r.show(r.Add(registrytest.Avro, `"Gone"`, registrytest.Reference{Name: "Gone", Subject: "gone", Version: 3}).Frame(nil))
	assert.ErrorContains(t, err, `schema 2: its reference to version 3 of "gone": not found in the registry at `+r.URL)
}

func TestAReferenceIsFoundAfterItsSubjectWasDeleted(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	value := r.Add(registrytest.Avro, `"State"`, r.Add(registrytest.Avro, avroState).As("State")).Frame(avroLong(1))
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if strings.HasPrefix(request.URL.Path, "/subjects/") && request.FormValue("deleted") != "true" {
			http.NotFound(w, request)
			return
		}
		r.ServeHTTP(w, request)
	}))
	defer front.Close()
	assert.Equal(t, `"PAID"`, r.with(Config{URL: front.URL}).mustShow(value))
}

func TestEachWayToLogInWorksAndAWrongSecretIsNotQuoted(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	value := r.seven()
	basic := func(password string) string { return base64.StdEncoding.EncodeToString([]byte("ann:" + password)) }
	inURL := func(password string) string { return strings.Replace(r.URL, "//", "//ann:"+password+"@", 1) }
	for _, c := range []struct {
		authorization string
		config        func(secret string) Config
	}{
		{"Basic " + basic("right"), func(s string) Config { return Config{URL: inURL("other"), Username: "ann", Password: s} }},
		{"Basic " + basic("right/"), func(s string) Config { return Config{URL: inURL(s+"%2F") + "/"} }},
		{"Bearer right", func(s string) Config { return Config{URL: r.URL, Token: s} }},
	} {
		r.Require(c.authorization)
		assert.Equal(t, "7", r.with(c.config("right")).mustShow(value))
		_, err := r.with(c.config("hunter2")).show(value)
		assert.EqualError(t, err, "schema 1: the schema registry is unavailable at "+r.URL+": 401 Unauthorized; check the user and password, or the token")
	}

	r.Close()
	for _, config := range []Config{{URL: inURL("hunter2")}, {URL: r.URL, Token: "hunter2\n"}} {
		_, err := r.with(config).show(value)
		require.ErrorIs(t, err, errUnavailable)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAFaultyConfigIsRefusedWithoutQuotingIt(t *testing.T) {
	t.Parallel()
	for _, config := range []Config{
		{}, {URL: " , "}, {URL: "http://"}, {URL: "ann:hunter2@localhost"}, {URL: "ftp://ann:hunter2@localhost"},
		{URL: "http://ann:hunter2%@localhost"}, {URL: "http://ann:1/hunter2@localhost"}, {URL: "http://ann:1#hunter2@localhost"},
		{URL: "http://ann:1,hunter2@localhost"}, {URL: "http://localhost?token=hunter2"},
		{URL: "http://localhost", Password: "hunter2", Token: "hunter2"},
	} {
		_, err := New(config)
		require.Error(t, err, config.URL)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTLSTrustsTheGivenAuthority(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	value := r.seven()
	secure := httptest.NewUnstartedServer(r)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	roots := x509.NewCertPool()
	roots.AddCert(secure.Certificate())

	assert.Equal(t, "7", r.with(Config{URL: secure.URL, TLS: &tls.Config{RootCAs: roots}}).mustShow(value))
	_, err := r.with(Config{URL: secure.URL}).show(value)
	assert.ErrorContains(t, err, "certificate")
}

func TestTheNextAddressAnswersForOneThatIsDown(t *testing.T) {
	t.Parallel()
	down, r := newRig(t), newRig(t)
	down.Override(answering(503, ""))
	r = r.with(Config{URL: fmt.Sprintf("%s, %s", down.URL, r.URL)})
	assert.Equal(t, "7", r.mustShow(r.seven()))

	r.Override(answering(502, ""))
	_, err := r.show(r.seven())
	assert.ErrorContains(t, err, down.URL+": 503")
	assert.ErrorContains(t, err, r.URL+": 502")
}

func TestAContextEndsAWaitAndLeavesNoOutageBehind(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	cached, value := r.seven(), r.seven()
	r.mustShow(cached)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.Override(func(_ http.ResponseWriter, request *http.Request) {
		text, err := r.show(cached)
		assert.NoError(t, err)
		assert.Equal(t, "7", text, "A cached schema does not wait for a request.")

		ended, end := context.WithCancel(t.Context())
		end()
		_, err = r.codec.ToJSON(ended, &sarama.ConsumerMessage{Key: value}, dlq.KeyPart)
		assert.ErrorIs(t, err, context.Canceled, "A call that waits for its turn ends too.")

		cancel()
		<-request.Context().Done()
	})
	_, err := r.codec.ToJSON(ctx, withValue(value), dlq.ValuePart)
	require.ErrorIs(t, err, context.Canceled)

	r.Override(nil)
	assert.Equal(t, "7", r.mustShow(value))
}
