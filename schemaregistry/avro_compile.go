package schemaregistry

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"
)

func compileAvro(s source) (schema, error) {
	var known avro.SchemaCache
	for _, ref := range s.references {
		if _, err := parseAvro(&known, ref.text); err != nil {
			return nil, fmt.Errorf("%s: %w", ref.name, err)
		}
	}
	parsed, err := parseAvro(&known, s.text)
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

// anyName accepts the names that a registry has accepted, which may be more than the specification allows.
var anyName = avro.WithLaxNames(func(string) error { return nil })

func parseAvro(known *avro.SchemaCache, text string) (*avro.Schema, error) {
	var tree any
	if err := json.Unmarshal([]byte(text), &tree); err != nil {
		return nil, err
	}
	dropFaults(tree)
	mended, err := json.Marshal(tree)
	if err != nil {
		return nil, err
	}
	return known.Parse(string(mended), anyName)
}

// dropFaults removes from a schema what registries let pass and package avro refuses. Defaults often
// have the wrong type, and are not needed here. A decimal with impossible digits counts as plain bytes, as in Java.
func dropFaults(tree any) {
	switch tree := tree.(type) {
	case []any:
		for _, item := range tree {
			dropFaults(item)
		}
	case map[string]any:
		delete(tree, "default")
		precision, _ := tree["precision"].(float64)
		scale, _ := tree["scale"].(float64)
		if tree["logicalType"] == atype.Decimal && (precision < 1 || scale < 0 || scale > precision) {
			delete(tree, "logicalType")
		}
		for _, member := range tree {
			dropFaults(member)
		}
	}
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
