// Package registrytest runs a Schema Registry on loopback for tests. It serves only what a reader
// asks for, and takes any text as a schema, so that tests can also serve broken ones.
package registrytest

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"sync"

	"github.com/google/uuid"
)

// Type is a schema's format, as the registry's API names it.
type Type string

// The formats. A registry leaves out the type of an Avro schema.
const (
	Avro     Type = ""
	Protobuf Type = "PROTOBUF"
	JSON     Type = "JSON"
)

// Reference gives a name to a version of a subject.
type Reference struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Version int    `json:"version"`
}

// Schema is a schema that has been added. It is version 1 of a subject of its own.
type Schema struct {
	ID         int         `json:"id"`
	GUID       uuid.UUID   `json:"guid"`
	Type       Type        `json:"schemaType,omitempty"`
	Text       string      `json:"schema"`
	References []Reference `json:"references,omitempty"`
}

func (s Schema) subject() string { return fmt.Sprintf("schemas/%d", s.ID) }

// As returns a reference to s, for another schema that knows s by name.
func (s Schema) As(name string) Reference { return Reference{name, s.subject(), 1} }

// Frame returns body behind the schema's id. A Protobuf body must begin with its message indexes, which are one zero byte for the first message.
func (s Schema) Frame(body []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(s.ID)), body...)
}

// Header returns the value of a __key_schema_id or __value_schema_id header. For Protobuf, append the message indexes.
func (s Schema) Header() []byte { return append([]byte{1}, s.GUID[:]...) }

// Registry is an http.Handler with a server of its own. It is safe for concurrent use.
type Registry struct {
	URL    string
	server *httptest.Server

	mu            sync.Mutex
	schemas       []Schema
	requests      int
	authorization string
	override      http.HandlerFunc
}

// Start starts an empty registry. The caller must close it.
func Start() *Registry {
	r := &Registry{}
	r.server = httptest.NewServer(r)
	r.URL = r.server.URL
	return r
}

// Close stops the server. It may be called more than once.
func (r *Registry) Close() { r.server.Close() }

// Add registers a schema under the next id, from 1.
func (r *Registry) Add(t Type, text string, references ...Reference) Schema {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := Schema{ID: len(r.schemas) + 1, GUID: uuid.NewMD5(uuid.Nil, []byte(text)), Type: t, Text: text, References: references}
	r.schemas = append(r.schemas, s)
	return s
}

// Require refuses requests whose Authorization header is not the one given. A refusal repeats the header that came, as a careless proxy might.
func (r *Registry) Require(authorization string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.authorization = authorization
}

// Override has h answer every request, until it is called with nil.
func (r *Registry) Override(h http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.override = h
}

// Requests returns how many requests have come.
func (r *Registry) Requests() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.requests
}

func (r *Registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	r.requests++
	schemas, authorization, override := r.schemas, r.authorization, r.override
	r.mu.Unlock()

	given := request.Header.Get("Authorization")
	i := slices.IndexFunc(schemas, func(s Schema) bool { return slices.Contains(s.paths(), request.URL.EscapedPath()) })
	switch {
	case override != nil:
		override(w, request)
	case authorization != "" && given != authorization:
		answer(w, http.StatusUnauthorized, refusal{401, "Unauthorized: " + given})
	case i < 0:
		answer(w, http.StatusNotFound, refusal{40403, "Schema not found"})
	default:
		answer(w, http.StatusOK, schemas[i])
	}
}

func (s Schema) paths() []string {
	return []string{"/schemas/ids/" + strconv.Itoa(s.ID), "/schemas/guids/" + s.GUID.String(), "/subjects/" + url.PathEscape(s.subject()) + "/versions/1"}
}

type refusal struct {
	Code    int    `json:"error_code"`
	Message string `json:"message"`
}

func answer[T Schema | refusal](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/vnd.schemaregistry.v1+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The client may have gone.
}
