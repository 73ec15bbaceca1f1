package schemaregistry

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// unknownMember holds, in base64, the fields of the outermost message that its schema does not have. Protobuf's JSON would drop them.
const unknownMember = "@unknown"

// shownUnknown returns the fields that go in unknownMember.
func (m *protobufMessage) shownUnknown(message *dynamicpb.Message) protoreflect.RawFields {
	if hasOwnJSON(m.descriptor) {
		return nil
	}
	return message.GetUnknown()
}

// withUnknown adds unknownMember to a compact object, if there are such fields.
func withUnknown(object []byte, unknown protoreflect.RawFields) []byte {
	if len(unknown) == 0 {
		return object
	}
	object = object[:len(object)-len("}")]
	if len(object) > len("{") {
		object = append(object, ',')
	}
	return fmt.Appendf(object, `"%s":"%s"}`, unknownMember, base64.StdEncoding.EncodeToString(unknown))
}

// takeUnknown returns the edit without unknownMember, and the fields that it held.
func (m *protobufMessage) takeUnknown(e edit) (edit, protoreflect.RawFields, error) {
	members, _ := e.value.(map[string]any)
	value, ok := members[unknownMember]
	if !ok || hasOwnJSON(m.descriptor) {
		return e, nil, nil
	}
	data, err := readBase64(value)
	if err != nil {
		return edit{}, nil, inField(unknownMember, err)
	}
	if fields, err := m.decode(data); err != nil || len(fields.GetUnknown()) != len(data) {
		return edit{}, nil, inField(unknownMember, wrongValue("Protobuf fields that the schema does not have", value))
	}
	members = maps.Clone(members)
	delete(members, unknownMember)
	text, err := json.Marshal(members)
	return edit{text, members}, data, err
}

// hiddenData describes what the JSON of original leaves out. It returns "" if the JSON gives the message
// back. It does so too for bytes that have no JSON, since their replacement was not made from a part of them.
func (m *protobufMessage) hiddenData(original []byte) string {
	message, err := m.decode(original)
	if err != nil {
		return ""
	}
	text, err := m.render(message)
	if err != nil {
		return ""
	}
	back := dynamicpb.NewMessage(m.descriptor)
	err = m.parse(text, back)
	back.SetUnknown(m.shownUnknown(message))
	if err == nil && proto.Equal(message, back) {
		return ""
	}

	hidden := "data that JSON does not show"
	_ = protorange.Options{Stable: true, Resolver: m.types}.Range(message, func(at protopath.Values) error {
		holder := at.Path[1:max(at.Len()-1, 1)]
		if len(holder) == 0 || at.Index(-1).Step.Kind() != protopath.UnknownAccessStep {
			return nil
		}
		hidden = fmt.Sprintf("fields in %q that the schema does not have", strings.TrimPrefix(holder.String(), "."))
		return protorange.Terminate
	}, nil)
	return hidden
}
