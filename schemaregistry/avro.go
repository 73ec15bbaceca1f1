package schemaregistry

import (
	"errors"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"
)

// avroSchema leaves the binary encoding to package avro, and has JSON of its own. Avro's JSON
// encoding shows a decimal as escaped bytes and a time as a number, which people cannot read or search for.
type avroSchema struct {
	// The binary schema has no logical types, so its values are exactly what was written.
	binary *avro.Schema
	root   *avroType
}

// avroType is a node of a schema, with its references resolved. A recursive type is a cycle.
type avroType struct {
	kind    string      // The kind is one of package atype's, such as "long" or "record".
	name    string      // The name tags the type in a union. It is the full name of a named type, or else the kind.
	logical logicalType // It is nil for a type that is shown as its kind.

	fields   []avroField
	element  *avroType   // The element is an array's item or a map's value.
	branches []*avroType // The branches of a union leave out null.
	nullable bool
	symbols  []string
	size     int
}

type avroField struct {
	name string
	*avroType
}

const avroUnion = "union"

func (s *avroSchema) choose(afterID []byte) (format, []byte, error) { return s, afterID, nil }

// isRaw is true for the schema "bytes", whose values Confluent's serializers write without a length.
func (s *avroSchema) isRaw() bool { return s.root.kind == atype.Bytes }

func (s *avroSchema) toJSON(body []byte) ([]byte, error) {
	if s.isRaw() {
		return s.root.show(nil, body)
	}
	var value any
	rest, err := s.binary.Decode(body, &value, avro.TaggedUnions(), avro.AliasInput())
	if err != nil {
		return nil, err
	}
	if len(rest) > 0 {
		return nil, errors.New("bytes are left over after the value")
	}
	return s.root.show(make([]byte, 0, 3*len(body)), value)
}

func (s *avroSchema) fromJSON(e edit, _ []byte) ([]byte, error) {
	value, err := s.root.read(e.value)
	if err != nil {
		return nil, err
	}
	if s.isRaw() {
		return value.([]byte), nil
	}
	return s.binary.Encode(value)
}
