package schemaregistry

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// checkMessage finds the faults of an edit, with their paths, which protojson's errors lack. It is
// also stricter: protojson would make a zero of an amount that was left out or set to null.
func (m *protobufMessage) checkMessage(descriptor protoreflect.MessageDescriptor, value any) error {
	if descriptor.FullName() == "google.protobuf.Any" {
		return m.checkAny(value)
	}
	if hasOwnJSON(descriptor) {
		return nil
	}
	members, err := as[map[string]any](value, "an object")
	if err != nil {
		return err
	}
	fields := descriptor.Fields()
	given := map[protoreflect.FieldDescriptor]any{}
	for _, name := range sortedNames(members) {
		field := fields.ByTextName(name)
		if field == nil {
			field = fields.ByJSONName(name)
		}
		_, repeated := given[field]
		switch {
		case field == nil && strings.HasPrefix(name, "["):
			// An extension is left to protojson.
		case field == nil:
			return inField(name, errUnknown)
		case repeated:
			return inField(name, errRepeated)
		default:
			given[field] = members[name]
			if err := m.checkField(field, members[name]); err != nil {
				return inField(name, err)
			}
		}
	}
	return checkPresence(fields, given)
}

// checkPresence requires the fields that have no way to be unset, and allows one field of a oneof.
func checkPresence(fields protoreflect.FieldDescriptors, given map[protoreflect.FieldDescriptor]any) error {
	chosen := map[protoreflect.OneofDescriptor]string{}
	for i := range fields.Len() {
		field := fields.Get(i)
		value, ok := given[field]
		if !ok && !field.HasPresence() || value == nil && field.Cardinality() == protoreflect.Required {
			return inField(field.TextName(), errMissing)
		}
		if oneof := field.ContainingOneof(); oneof != nil && value != nil {
			if other := chosen[oneof]; other != "" {
				return inField(field.TextName(), fmt.Errorf("only one of it and %q may be set", other))
			}
			chosen[oneof] = field.TextName()
		}
	}
	return nil
}

// checkAny checks the fields that stand beside "@type". It leaves the other forms of an Any to protojson.
func (m *protobufMessage) checkAny(value any) error {
	members, _ := value.(map[string]any)
	url, ok := members["@type"].(string)
	if !ok {
		return nil
	}
	packed, err := m.types.FindMessageByURL(url)
	if err != nil {
		return inField("@type", wrongValue("a type that the schema has or imports", url))
	}
	if hasOwnJSON(packed.Descriptor()) {
		return nil
	}
	fields := maps.Clone(members)
	delete(fields, "@type")
	return m.checkMessage(packed.Descriptor(), fields)
}

func (m *protobufMessage) checkField(field protoreflect.FieldDescriptor, value any) error {
	switch {
	case field.IsMap():
		members, err := as[map[string]any](value, "an object")
		for _, key := range sortedNames(members) {
			if err := m.checkValue(field, members[key], map[string]any{key: members[key]}); err != nil {
				return inField(key, err)
			}
		}
		return err
	case field.IsList():
		items, err := as[[]any](value, "an array")
		for i, item := range items {
			if err := m.checkValue(field, item, []any{item}); err != nil {
				return inItem(i, err)
			}
		}
		return err
	case value == nil && field.HasPresence():
		return nil
	}
	return m.checkValue(field, value, value)
}

// checkValue checks a field's value, or one element of it. The argument alone is the field's JSON with only that element.
func (m *protobufMessage) checkValue(field protoreflect.FieldDescriptor, value, alone any) error {
	element, want := field, ""
	if field.IsMap() {
		element, want = field.MapValue(), fmt.Sprintf(" under a key of type %s", field.MapKey().Kind())
	}
	typeName := element.Kind().String()
	if message := element.Message(); message != nil {
		if err := m.checkMessage(message, value); err != nil {
			return err
		}
		typeName = string(message.FullName())
	} else if enum := element.Enum(); enum != nil {
		typeName = string(enum.FullName())
	}
	text, err := json.Marshal(map[string]any{field.TextName(): alone})
	if err != nil {
		return err
	}
	takesNull := typeName == "google.protobuf.Value" || typeName == "google.protobuf.NullValue"
	if value == nil && !takesNull || m.parse(text, dynamicpb.NewMessage(field.ContainingMessage())) != nil {
		return wrongValue("a value of type "+typeName+want, value)
	}
	return nil
}

// hasOwnJSON is true for the well-known types whose JSON is not an object of their fields.
func hasOwnJSON(message protoreflect.MessageDescriptor) bool {
	if message.FullName().Parent() != "google.protobuf" {
		return false
	}
	switch message.Name() {
	case "Any", "Timestamp", "Duration", "FieldMask", "Empty", "Struct", "Value", "ListValue",
		"BoolValue", "Int32Value", "Int64Value", "UInt32Value", "UInt64Value", "FloatValue", "DoubleValue", "StringValue", "BytesValue":
		return true
	}
	return false
}
