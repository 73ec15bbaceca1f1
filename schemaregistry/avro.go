package schemaregistry

import (
	"errors"
	"fmt"
	"strings"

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

func compileAvro(s source) (schema, error) {
	// The registry has accepted the names, and some registries accept more than the specification does.
	anyName := avro.WithLaxNames(func(string) error { return nil })
	var known avro.SchemaCache
	for _, ref := range s.references {
		if _, err := known.Parse(ref.text, anyName); err != nil {
			return nil, fmt.Errorf("%s: %w", ref.name, err)
		}
	}
	parsed, err := known.Parse(s.text, anyName)
	if err != nil {
		return nil, err
	}
	binary, err := avro.Parse(string(parsed.Canonical()), anyName)
	if err != nil {
		return nil, err
	}
	root, err := avroNames{}.resolve(parsed.Root(), "")
	if err != nil {
		return nil, err
	}
	return &avroSchema{binary, root}, nil
}

// avroNames holds the named types that have been defined so far, by their full names.
type avroNames map[string]*avroType

func (names avroNames) resolve(node *avro.SchemaNode, namespace string) (*avroType, error) {
	t := &avroType{kind: node.Type, name: node.Type, logical: logicalTypeOf(node), symbols: node.Symbols, size: node.Size}
	var err error
	switch node.Type {
	case atype.Null, atype.Boolean, atype.Int, atype.Long, atype.Float, atype.Double, atype.String, atype.Bytes:
	case atype.Array:
		t.element, err = names.resolve(node.Items, namespace)
	case atype.Map:
		t.element, err = names.resolve(node.Values, namespace)
	case atype.Enum, atype.Fixed:
		names.define(t, node)
	case atype.Record, atype.Error:
		t.kind = atype.Record
		names.define(t, node)
		err = names.resolveFields(t, node)
	default:
		if node.Branches == nil {
			return names.find(node.Type, namespace)
		}
		t.kind = avroUnion
		err = names.resolveBranches(t, node, namespace)
	}
	return t, err
}

func (names avroNames) define(t *avroType, node *avro.SchemaNode) {
	t.name = fullName(node.Name, node.Namespace)
	names[t.name] = t
}

func (names avroNames) find(name, namespace string) (*avroType, error) {
	for _, full := range []string{fullName(name, namespace), name} {
		if t, ok := names[full]; ok {
			return t, nil
		}
	}
	return nil, fmt.Errorf("the type %q is not defined", name)
}

func (names avroNames) resolveFields(record *avroType, node *avro.SchemaNode) error {
	namespace := record.name[:max(strings.LastIndex(record.name, "."), 0)]
	for _, field := range node.Fields {
		t, err := names.resolve(&field.Type, namespace)
		if err != nil {
			return err
		}
		record.fields = append(record.fields, avroField{field.Name, t})
	}
	return nil
}

func (names avroNames) resolveBranches(union *avroType, node *avro.SchemaNode, namespace string) error {
	for _, branch := range node.Branches {
		t, err := names.resolve(&branch, namespace)
		switch {
		case err != nil:
			return err
		case t.kind == atype.Null:
			union.nullable = true
		default:
			union.branches = append(union.branches, t)
		}
	}
	return nil
}

func fullName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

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
