// Package logintest has the servers that tests of logins need, all on loopback.
package logintest

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// These are the client that a TokenServer knows. URL encoding would change the secret.
const (
	ClientID     = "orders"
	ClientSecret = "s3cr+et/="
)

// TokenServer issues signed JWTs at /token for the client credentials grant, and serves its key at /keys.
// A token's audience is "kafka", and its issuer "logintest".
type TokenServer struct {
	*httptest.Server
	lifetime time.Duration
	issued   atomic.Int64
	scope    atomic.Value
	instead  atomic.Pointer[http.HandlerFunc]
}

var signingKey = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })

// NewTokenServer takes start, which is httptest.NewServer or httptest.NewTLSServer. The lifetime is in whole seconds.
func NewTokenServer(t *testing.T, start func(http.Handler) *httptest.Server, lifetime time.Duration) *TokenServer {
	s := &TokenServer{lifetime: lifetime}
	modulus := base64.RawURLEncoding.EncodeToString(signingKey().N.Bytes())
	mux := http.NewServeMux()
	mux.HandleFunc("POST /token", s.token)
	mux.HandleFunc("GET /keys", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"keys":[{"kty":"RSA","kid":"1","use":"sig","alg":"RS256","e":"AQAB","n":%q}]}`, modulus)
	})
	s.Server = start(mux)
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s
}

// TokenURL is where tokens are issued.
func (s *TokenServer) TokenURL() string { return s.URL + "/token" }

// Issued counts the tokens so far.
func (s *TokenServer) Issued() int { return int(s.issued.Load()) }

// Scope is that of the last token.
func (s *TokenServer) Scope() any { return s.scope.Load() }

// Instead has handler answer the requests for tokens. Nil ends that.
func (s *TokenServer) Instead(handler http.HandlerFunc) { s.instead.Store(&handler) }

// Silence leaves the requests for tokens unanswered. The channel is closed at the first.
func (s *TokenServer) Silence() <-chan struct{} {
	asked := make(chan struct{})
	tell := sync.OnceFunc(func() { close(asked) })
	s.Instead(func(_ http.ResponseWriter, r *http.Request) {
		tell()
		<-r.Context().Done()
	})
	return asked
}

func (s *TokenServer) token(w http.ResponseWriter, r *http.Request) {
	grant := r.PostFormValue("grant_type")
	w.Header().Set("Content-Type", "application/json")
	if handler := s.instead.Load(); handler != nil && *handler != nil {
		(*handler)(w, r)
		return
	}
	if id, secret, _ := r.BasicAuth(); id != ClientID || secret != ClientSecret || grant != "client_credentials" {
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, "no client has the secret "+secret)
		return
	}
	s.scope.Store(r.PostFormValue("scope"))
	token := JWT(s.issued.Add(1), time.Now().Add(s.lifetime), "kafka")
	_, _ = fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":%d}`, token, int(s.lifetime.Seconds()))
}

// JWT returns a token that a TokenServer's key has signed. Different serials give different tokens.
func JWT(serial int64, expires time.Time, audience string) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := map[string]any{
		"sub": ClientID, "iss": "logintest", "aud": audience, "jti": fmt.Sprint(serial), "iat": time.Now().Unix(), "exp": expires.Unix(),
	}
	signed := encode([]byte(`{"alg":"RS256","kid":"1"}`)) + "." + encode(must(json.Marshal(claims)))
	sum := sha256.Sum256([]byte(signed))
	return signed + "." + encode(must(rsa.SignPKCS1v15(nil, signingKey(), crypto.SHA256, sum[:])))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
