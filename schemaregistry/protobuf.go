package schemaregistry

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// maxMessageDepth is the limit that Protobuf has in Java and C++.
const maxMessageDepth = 100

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
	text, err := m.render(message)
	if err != nil {
		return nil, err
	}
	return withUnknown(compact(text), m.shownUnknown(message)), nil
}

func (m *protobufMessage) fromJSON(e edit, original []byte) ([]byte, error) {
	if hidden := m.hiddenData(original); hidden != "" {
		return nil, fmt.Errorf("the original holds %s, which the edit would lose; replace its raw bytes instead", hidden)
	}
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
	return proto.MarshalOptions{Deterministic: true}.Marshal(message)
}

// decode accepts a message without its required fields, so that a person can see it and add them.
func (m *protobufMessage) decode(body []byte) (*dynamicpb.Message, error) {
	message := dynamicpb.NewMessage(m.descriptor)
	// Merge spares the new message a reset.
	options := proto.UnmarshalOptions{Merge: true, AllowPartial: true, Resolver: m.types, RecursionLimit: maxMessageDepth}
	return message, options.Unmarshal(body, message)
}

func (m *protobufMessage) render(message *dynamicpb.Message) ([]byte, error) {
	return protojson.MarshalOptions{AllowPartial: true, UseProtoNames: true, EmitDefaultValues: true, Resolver: m.types}.Marshal(message)
}

func (m *protobufMessage) parse(text []byte, into *dynamicpb.Message) error {
	return protojson.UnmarshalOptions{AllowPartial: true, Resolver: m.types}.Unmarshal(text, into)
}
