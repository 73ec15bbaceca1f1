// Package schemaregistry shows Avro, Protobuf and JSON Schema keys and values as JSON, and encodes
// edits of that JSON. It reads the wire format of Confluent's serializers, and gets the schemas from
// a Schema Registry, to which it never writes. docs/schemas.md describes the JSON of each format.
package schemaregistry

import (
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq"
)

// Codec is a [dlq.Codec] for one registry. It is safe for concurrent use. It holds no connection
// and no goroutine between calls, so there is nothing to close.
type Codec struct {
	catalog *catalog
}

var _ dlq.Codec = (*Codec)(nil)

// New checks config and returns a Codec. The registry is first asked when a record needs a schema.
func New(config Config) (*Codec, error) {
	servers, err := config.servers()
	if err != nil {
		return nil, fmt.Errorf("schema registry: %w", err)
	}
	return &Codec{catalog: newCatalog(&registry{servers: servers})}, nil
}

// ToJSON returns a record's key or value as compact JSON. The same bytes always give the same text.
// It returns nil and no error if neither the bytes nor the record's headers name a schema.
//
// A schema is fetched once. Each of the registry's addresses has 5 seconds to answer, and one that
// fails is left alone for 30 seconds, in which calls that need a new schema fail at once.
func (c *Codec) ToJSON(ctx context.Context, record *sarama.ConsumerMessage, part dlq.Part) ([]byte, error) {
	p, found, err := c.open(ctx, record, part)
	if !found || err != nil {
		return nil, err
	}
	text, err := p.format.toJSON(p.body)
	if err != nil {
		return nil, fmt.Errorf("the bytes do not decode with %s: %w", p.id, err)
	}
	return text, nil
}

// FromJSON checks edited against the schema that the record's key or value names, and encodes it with
// that schema. The record's headers stay right for the result. An error names the field at fault.
// FromJSON also refuses to replace a value that holds data which its JSON does not show.
func (c *Codec) FromJSON(ctx context.Context, record *sarama.ConsumerMessage, part dlq.Part, edited []byte) ([]byte, error) {
	p, found, err := c.open(ctx, record, part)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, errors.New("the record names no schema to encode the edit with")
	}
	e, err := readEdit(edited)
	if err != nil {
		return nil, fmt.Errorf("the edit cannot be read as JSON: %w", err)
	}
	body, err := p.format.fromJSON(e, p.body)
	if err != nil {
		return nil, fmt.Errorf("the edit cannot be encoded with %s: %w", p.id, err)
	}
	// The result is never nil, which would make the record a tombstone.
	return append(append([]byte{}, p.prefix...), body...), nil
}

// format converts the values of one type. Its methods are safe for concurrent use.
type format interface {
	toJSON(body []byte) ([]byte, error)

	// fromJSON encodes an edit of original, which may be too damaged to decode.
	fromJSON(e edit, original []byte) ([]byte, error)
}

// schema is a compiled schema, which may define several types.
type schema interface {
	// choose reads which type a value has from the bytes that follow the schema's id, and returns the rest of them.
	choose(afterID []byte) (format, []byte, error)
}

// payload is a key or a value, taken apart.
type payload struct {
	id     schemaID
	format format
	prefix []byte // The prefix names the schema and the type. It is empty if a header does that.
	body   []byte
}

// open finds the schema and the type of a record's key or value.
func (c *Codec) open(ctx context.Context, record *sarama.ConsumerMessage, part dlq.Part) (p payload, found bool, err error) {
	f, found, err := readFrame(record, part)
	if !found || err != nil {
		return payload{}, false, err
	}
	s, err := c.catalog.get(ctx, f.id, origin{record.Topic, part})
	if err != nil {
		return payload{}, false, err
	}
	chosen, rest, err := s.choose(f.afterID)
	if err != nil {
		return payload{}, false, fmt.Errorf("the bytes do not decode with %s: %w", f.id, err)
	}
	data := part.Of(record)
	if f.inHeader {
		return payload{id: f.id, format: chosen, body: data}, true, nil
	}
	return payload{id: f.id, format: chosen, prefix: data[:len(data)-len(rest)], body: rest}, true, nil
}
