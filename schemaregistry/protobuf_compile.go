package schemaregistry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// rootFile stands for the schema's own file, whose name the registry does not keep.
const rootFile = "(schema)"

func compileProtobuf(s source) (schema, error) {
	root, err := parseProtobuf(rootFile, s.text)
	if err != nil {
		return nil, err
	}
	// The messages are listed before the map entries that the text declares look like those that the parser adds.
	declared := declaredMessages(root.FileDescriptorProto().GetMessageType())

	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(protocompile.ResolverFunc(
		func(name string) (protocompile.SearchResult, error) {
			file := root
			if name != rootFile {
				var err error
				if file, err = parseImport(s, name); err != nil {
					return protocompile.SearchResult{}, err
				}
			}
			descriptor := file.FileDescriptorProto()
			return protocompile.SearchResult{Proto: descriptor}, simplifyOptions(descriptor)
		}))}
	compiled, err := compiler.Compile(context.Background(), rootFile)
	if err != nil {
		return nil, err
	}
	var files protoregistry.Files
	if err := register(&files, compiled[0]); err != nil {
		return nil, err
	}
	return &protobufSchema{bind(declared, compiled[0].Messages(), dynamicpb.NewTypes(&files))}, nil
}

// parseImport looks only at the schema's references and the built-in files, never at the disk.
func parseImport(s source, name string) (parser.Result, error) {
	for _, ref := range s.references {
		if ref.name == name {
			return parseProtobuf(name, ref.text)
		}
	}
	if text, ok := builtInImport(name); ok {
		return parseProtobuf(name, text)
	}
	return nil, fmt.Errorf("the import %q is not among the schema's references", name)
}

// parseProtobuf leaves out the parser's validation, which refuses the option map_entry.
func parseProtobuf(name, text string) (parser.Result, error) {
	handler := reporter.NewHandler(nil)
	tree, err := parser.Parse(name, strings.NewReader(text), handler)
	if err != nil {
		return nil, err
	}
	return parser.ResultFromAST(tree, false, handler)
}

// simplifyOptions drops custom options, which have no bearing on the encoding, so that their definitions
// are not needed. It also applies the option map_entry. A registry writes that for the maps of a schema
// that came from generated code, though compilers refuse it in a text.
func simplifyOptions(file *descriptorpb.FileDescriptorProto) error {
	return protorange.Range(file.ProtoReflect(), func(path protopath.Values) error {
		message, ok := path.Index(-1).Value.Interface().(protoreflect.Message)
		if !ok {
			return nil
		}
		field := message.Descriptor().Fields().ByName("uninterpreted_option")
		if field == nil || !message.Has(field) {
			return nil
		}
		messageOptions, _ := message.Interface().(*descriptorpb.MessageOptions)
		all, kept := message.Get(field).List(), message.NewField(field).List()
		for i := range all.Len() {
			option := all.Get(i).Message().Interface().(*descriptorpb.UninterpretedOption)
			switch {
			case slices.ContainsFunc(option.GetName(), (*descriptorpb.UninterpretedOption_NamePart).GetIsExtension):
			case messageOptions != nil && option.GetName()[0].GetNamePart() == "map_entry":
				messageOptions.MapEntry = new(option.GetIdentifierValue() == "true")
			default:
				kept.Append(all.Get(i))
			}
		}
		message.Set(field, protoreflect.ValueOfList(kept))
		return nil
	})
}

// register adds a file and all that it imports, whose types an Any or an extension may have.
func register(files *protoregistry.Files, file protoreflect.FileDescriptor) error {
	if _, err := files.FindFileByPath(file.Path()); !errors.Is(err, protoregistry.NotFound) {
		return err
	}
	for i := range file.Imports().Len() {
		if err := register(files, file.Imports().Get(i).FileDescriptor); err != nil {
			return err
		}
	}
	return files.RegisterFile(file)
}

// declaration is a message that the schema's text declares.
type declaration struct {
	name   protoreflect.Name
	nested []declaration
}

// declaredMessages leaves out the entry that the parser adds for each map field. Confluent's Java serializer does not count those in its indexes.
func declaredMessages(messages []*descriptorpb.DescriptorProto) []declaration {
	var declared []declaration
	for _, m := range messages {
		if !m.GetOptions().GetMapEntry() {
			declared = append(declared, declaration{protoreflect.Name(m.GetName()), declaredMessages(m.GetNestedType())})
		}
	}
	return declared
}

func bind(declared []declaration, compiled protoreflect.MessageDescriptors, types *dynamicpb.Types) []*protobufMessage {
	messages := make([]*protobufMessage, len(declared))
	for i, d := range declared {
		descriptor := compiled.ByName(d.name)
		messages[i] = &protobufMessage{descriptor, types, bind(d.nested, descriptor.Messages(), types)}
	}
	return messages
}
