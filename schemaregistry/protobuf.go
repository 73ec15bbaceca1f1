package schemaregistry

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

const (
	// maxMessageDepth is the limit that Protobuf has in Java and C++.
	maxMessageDepth = 100

	// unknownMember holds, in base64, the fields of the outermost message that its schema does not have.
	unknownMember = "@unknown"
)

// protobufSchema is a .proto file. A value's message indexes are a path through its messages.
type protobufSchema struct {
	messages []*protobufMessage
}

type protobufMessage struct {
	descriptor protoreflect.MessageDescriptor
	types      *dynamicpb.Types
	nested     []*protobufMessage
}

func (s *protobufSchema) choose(afterID []byte) (format, []byte, error) {
	indexes, rest, err := new(sr.ConfluentHeader).DecodeIndex(afterID, maxMessageDepth)
	if err != nil {
		return nil, nil, errors.New("the message indexes are damaged")
	}
	var chosen *protobufMessage
	messages := s.messages
	for _, i := range indexes {
		if i < 0 || i >= len(messages) {
			return nil, nil, fmt.Errorf("no message has the indexes %v", indexes)
		}
		chosen = messages[i]
		messages = chosen.nested
	}
	return chosen, rest, nil
}

func (m *protobufMessage) toJSON(body []byte) ([]byte, error) {
	message, err := m.decode(body)
	if err != nil {
		return nil, err
	}
	return m.show(message)
}

func (m *protobufMessage) fromJSON(e edit, original []byte) ([]byte, error) {
	if err := m.checkNothingIsHidden(original); err != nil {
		return nil, err
	}
	message, err := m.read(e)
	if err != nil {
		return nil, err
	}
	return proto.MarshalOptions{Deterministic: true}.Marshal(message)
}

// decode accepts a message without its required fields, so that a person can see it and add them.
func (m *protobufMessage) decode(body []byte) (*dynamicpb.Message, error) {
	message := dynamicpb.NewMessage(m.descriptor)
	// Merge spares the new message a reset.
	options := proto.UnmarshalOptions{Merge: true, AllowPartial: true, Resolver: m.types, RecursionLimit: maxMessageDepth}
	return message, options.Unmarshal(body, message)
}

func (m *protobufMessage) show(message *dynamicpb.Message) ([]byte, error) {
	text, err := protojson.MarshalOptions{AllowPartial: true, UseProtoNames: true, EmitDefaultValues: true, Resolver: m.types}.Marshal(message)
	if err != nil {
		return nil, err
	}
	text = compact(text)
	unknown := message.GetUnknown()
	if len(unknown) == 0 || hasOwnJSON(m.descriptor) {
		return text, nil
	}
	text = text[:len(text)-len("}")]
	if len(text) > len("{") {
		text = append(text, ',')
	}
	return fmt.Appendf(text, `"%s":"%s"}`, unknownMember, base64.StdEncoding.EncodeToString(unknown)), nil
}

// read is the inverse of show.
func (m *protobufMessage) read(e edit) (*dynamicpb.Message, error) {
	e, unknown, err := m.takeUnknown(e)
	if err != nil {
		return nil, err
	}
	if err := m.checkMessage(m.descriptor, e.value); err != nil {
		return nil, err
	}
	message := dynamicpb.NewMessage(m.descriptor)
	if err := m.parse(e.text, message); err != nil {
		return nil, err
	}
	message.SetUnknown(unknown)
	return message, nil
}

func (m *protobufMessage) parse(text []byte, into *dynamicpb.Message) error {
	return protojson.UnmarshalOptions{AllowPartial: true, Resolver: m.types}.Unmarshal(text, into)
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

// checkNothingIsHidden returns an error if the JSON that a person was shown does not give the original back.
func (m *protobufMessage) checkNothingIsHidden(original []byte) error {
	message, shown := m.asShown(original)
	if message == nil {
		return nil
	}
	back, err := m.read(shown)
	if err == nil && proto.Equal(message, back) {
		return nil
	}
	hidden := "data that JSON does not show"
	_ = protorange.Options{Stable: true, Resolver: m.types}.Range(message, func(at protopath.Values) error {
		if at.Index(-1).Step.Kind() == protopath.UnknownAccessStep && at.Len() > 2 {
			hidden = fmt.Sprintf("fields in %q that the schema does not have", at.Path[1 : at.Len()-1].String()[1:])
			return protorange.Terminate
		}
		return nil
	}, nil)
	return fmt.Errorf("the original holds %s, which the edit would lose; replace its raw bytes instead", hidden)
}

// asShown returns a nil message for bytes that have no JSON. An edit of those is a replacement that was written anew.
func (m *protobufMessage) asShown(original []byte) (*dynamicpb.Message, edit) {
	message, err := m.decode(original)
	if err != nil {
		return nil, edit{}
	}
	text, err := m.show(message)
	if err != nil {
		return nil, edit{}
	}
	shown, _ := readEdit(text)
	return message, shown
}
