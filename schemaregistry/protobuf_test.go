package schemaregistry

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/registrytest"
)

func protoNumber(field protowire.Number, n uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), n)
}

func protoBytes(field protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), slices.Concat(parts...))
}

// firstMessage frames fields as the first message of s.
func firstMessage(s registrytest.Schema, fields ...[]byte) []byte {
	return s.Frame(append([]byte{0}, slices.Concat(fields...)...))
}

const protoHeader = `syntax = "proto3"; package shop; import "google/protobuf/timestamp.proto"; import "google/protobuf/any.proto";`

// protoHolder returns a file whose first message has the given fields.
func protoHolder(fields string) string {
	return protoHeader + `message Holder {` + fields + `} message Line { int32 unit_count = 1; } enum State { NEW = 0; PAID = 1; }`
}

func TestMessageIndexesCountTheMessagesThatTheTextDeclares(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const rest = `enum E { A = 0; } message Line { int32 count = 1; } }`
	written := r.Add(registrytest.Protobuf, protoHeader+`message Order { map<string, int32> tags = 1;`+rest)
	generated := r.Add(registrytest.Protobuf, protoHeader+`message Order { repeated TagsEntry tags = 1;
		message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; }`+rest)

	for _, value := range [][]byte{written.Frame([]byte{4, 0, 0, 8, 7}), generated.Frame([]byte{4, 0, 2, 8, 7})} {
		assert.Equal(t, `{"count":7}`, r.mustShow(value))
		assert.Equal(t, append(value[:9:9], 8+1), r.mustEdit(value, `{"count":9}`))
	}
	for _, s := range []registrytest.Schema{written, generated} {
		assert.Equal(t, `{"tags":{"k":1}}`, r.mustShow(firstMessage(s, protoBytes(1, protoBytes(1, []byte("k")), protoNumber(2, 1)))))
	}
}

func TestProtobufImportsComeFromReferencesAndBuiltInFiles(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	card := r.Add(registrytest.Protobuf, `syntax = "proto3"; package pay; message Card { string last4 = 1; }`)
	payment := r.Add(registrytest.Protobuf, `syntax = "proto3"; package pay; import "pay/card.proto"; import "google/protobuf/any.proto";
		message Payment { google.protobuf.Any method = 1; }`, card.As("pay/card.proto"))
	text := `syntax = "proto3"; import "pay/payment.proto";`
	for _, name := range slices.Sorted(maps.Keys(builtInDefinitions)) {
		text += fmt.Sprintf("import %q;", name)
	}
	order := r.Add(registrytest.Protobuf, text+`message Order {
		option (confluent.message_meta).doc = "An order";
		pay.Payment payment = 1;
		confluent.type.Decimal total = 2 [(confluent.field_meta) = { params: [{ key: "scale", value: "2" }] }, deprecated = true];
	}`, payment.As("pay/payment.proto"))
	method := protoBytes(1, protoBytes(1, []byte("type.googleapis.com/pay.Card")), protoBytes(2, protoBytes(1, []byte("4242"))))
	value := firstMessage(order, protoBytes(1, method), protoBytes(2, protoNumber(3, 2)))

	const want = `{"payment":{"method":{"@type":"type.googleapis.com/pay.Card","last4":"4242"}},"total":{"value":"","precision":0,"scale":2}}`
	assert.Equal(t, want, r.mustShow(value))
	assert.Equal(t, value, r.mustEdit(value, want))
}

func TestAProtobufImportIsNotReadFromDisk(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "local.proto"), []byte(`syntax = "proto3";`), 0o600))
	t.Chdir(dir)
	r := newRig(t)
	_, err := r.show(firstMessage(r.Add(registrytest.Protobuf, `syntax = "proto3"; import "local.proto"; message M {}`)))
	assert.ErrorContains(t, err, `"local.proto" is not among the schema's references`)
}

func TestAFaultyProtobufEditIsRefusedWithItsField(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, c := range []struct{ fields, edited, want string }{
		{`repeated Line x = 1;`, `{"x":[{"unit_count":1},{"unit_cuont":1}]}`, `field "x[1].unit_cuont": the schema has no such field`},
		{`Line x = 1;`, `{"x":{}}`, `field "x.unit_count": it is missing`},
		{`Line x = 1;`, `{"x":{"unit_count":1,"unitCount":2}}`, `field "x.unit_count": it is given twice`},
		{`Line x = 1;`, `{"x":5}`, `field "x": expected an object`},
		{`int64 x = 1;`, `{"x":null}`, `field "x": expected a value of type int64, but got null`},
		{`int64 x = 1;`, `{"x":1.5}`, `field "x": expected a value of type int64`},
		{`uint32 x = 1;`, `{"x":-1}`, `field "x": expected a value of type uint32`},
		{`State x = 1;`, `{"x":"paid"}`, `field "x": expected a value of type shop.State`},
		{`repeated string x = 1;`, `{"x":"a"}`, `field "x": expected an array`},
		{`repeated string x = 1;`, `{"x":["a",1]}`, `field "x[1]": expected a value of type string`},
		{`map<int32, bool> x = 1;`, `{"x":{"k":true}}`, `field "x.k": expected a value of type bool under a key of type int32`},
		{`map<int32, Line> x = 1;`, `{"x":{"k":{"unit_count":1}}}`, `field "x.k": expected a value of type shop.Line under a key of type int32`},
		{`google.protobuf.Timestamp x = 1;`, `{"x":"noon"}`, `field "x": expected a value of type google.protobuf.Timestamp`},
		{`google.protobuf.Any x = 1;`, `{"x":{"@type":"t/shop.Line"}}`, `field "x.unit_count": it is missing`},
		{`google.protobuf.Any x = 1;`, `{"x":{"@type":"t/shop.Lime"}}`, `field "x.@type": expected a type`},
		{`oneof way { int32 x = 1; int32 y = 2; }`, `{"x":1,"y":2}`, `field "y": only one of it and "x" may be set`},
		{``, `{"@unknown":"/w=="}`, `field "@unknown": expected Protobuf fields`},
		{`int32 x = 1;`, `{"x":1,"@unknown":"CAI="}`, `field "@unknown": expected Protobuf fields`},
	} {
		_, err := r.edit(firstMessage(r.Add(registrytest.Protobuf, protoHolder(c.fields))), c.edited)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestAMessageWithoutARequiredFieldIsShownAndAnEditMustAddIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.Add(registrytest.Protobuf, `syntax = "proto2"; message M { required int32 id = 1; optional int32 n = 2 [default = 5]; extensions 9; }
		extend M { optional int32 more = 9; }`)
	value := firstMessage(s, protoNumber(9, 1))
	assert.Equal(t, `{"[more]":1}`, r.mustShow(value))
	_, err := r.edit(value, `{"[more]":1}`)
	assert.ErrorContains(t, err, `field "id": it is missing`)
	assert.Equal(t, `{"id":0,"[more]":1}`, r.mustShow(r.mustEdit(value, `{"id":0,"[more]":1}`)))
}

func TestUnknownProtobufFieldsAreKeptOrTheEditIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.Add(registrytest.Protobuf, protoHolder(`int32 n = 1; repeated Line lines = 2;`))

	outer := firstMessage(s, protoNumber(1, 1), protoNumber(15, 7))
	assert.Equal(t, `{"n":1,"lines":[],"@unknown":"eAc="}`, r.mustShow(outer))
	assert.Equal(t, firstMessage(s, protoNumber(1, 2), protoNumber(15, 7)), r.mustEdit(outer, `{"n":2,"lines":[],"@unknown":"eAc="}`))

	inner := firstMessage(s, protoBytes(2, protoNumber(15, 7)))
	_, err := r.edit(inner, r.mustShow(inner))
	assert.ErrorContains(t, err, `the original holds fields in "lines[0]" that the schema does not have`)
}

func TestDamagedProtobufGivesAnError(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.Add(registrytest.Protobuf, protoHolder(`string text = 1; Holder next = 2; google.protobuf.Timestamp at = 3;`))
	var deep []byte
	for range 2 * maxMessageDepth {
		deep = protoBytes(2, deep)
	}
	for name, value := range map[string][]byte{
		"no indexes":            s.Frame(nil),
		"a huge count":          s.Frame(avroLong(1 << 40)),
		"a negative index":      s.Frame([]byte{2, 1}),
		"no such message":       s.Frame([]byte{2, 4}),
		"a huge length":         firstMessage(s, protowire.AppendVarint([]byte{10}, 1<<50)),
		"bytes after the value": firstMessage(s, protoBytes(1), []byte{0}),
		"not UTF-8":             firstMessage(s, protoBytes(1, []byte{0xff})),
		"nested too deep":       firstMessage(s, deep),
		"no such time":          firstMessage(s, protoBytes(3, protoNumber(1, 1<<60))),
	} {
		text, err := r.show(value)
		assert.ErrorContains(t, err, "the bytes do not decode with schema 1", name)
		assert.Empty(t, text, name)
	}
}

const protoEverything = protoHeader + `import "google/protobuf/wrappers.proto"; import "google/protobuf/duration.proto";
	message All {
		int32 a = 1; int64 b = 2; uint64 c = 3; sfixed64 d = 4; fixed32 e = 5; float f = 6; double g = 7; bool h = 8; string i = 9; bytes j = 10;
		State state = 11; optional int64 maybe = 12; repeated double list = 13; repeated All children = 14;
		map<int64, string> by_number = 15; map<string, All> by_name = 16;
		oneof way { int32 number = 17; string text = 18; All other = 19; }
		google.protobuf.Timestamp at = 20; google.protobuf.Duration took = 21; google.protobuf.Int64Value wrapped = 22;
	}
	enum State { NEW = 0; PAID = 1; }`

func drawMessage(t *rapid.T, descriptor protoreflect.MessageDescriptor, depth int) *dynamicpb.Message {
	m := dynamicpb.NewMessage(descriptor)
	fields := descriptor.Fields()
	if fields.ByName("nanos") != nil {
		m.Set(fields.ByName("seconds"), protoreflect.ValueOf(rapid.Int64Range(0, 253402300799).Draw(t, "seconds")))
		m.Set(fields.ByName("nanos"), protoreflect.ValueOf(rapid.Int32Range(0, 1e9-1).Draw(t, "nanos")))
		return m
	}
	for i := range fields.Len() {
		field := fields.Get(i)
		for range rapid.IntRange(0, depth).Draw(t, string(field.Name())) {
			switch {
			case field.IsMap():
				m.Mutable(field).Map().Set(drawValue(t, field.MapKey(), depth).MapKey(), drawValue(t, field.MapValue(), depth))
			case field.IsList():
				m.Mutable(field).List().Append(drawValue(t, field, depth))
			default:
				m.Set(field, drawValue(t, field, depth))
			}
		}
	}
	return m
}

func drawValue(t *rapid.T, field protoreflect.FieldDescriptor, depth int) protoreflect.Value {
	if field.Message() != nil {
		return protoreflect.ValueOfMessage(drawMessage(t, field.Message(), depth-1))
	}
	odd := rapid.SampledFrom([]float64{math.NaN(), math.Inf(-1), math.Copysign(0, -1)})
	return protoreflect.ValueOf(map[string]*rapid.Generator[any]{
		"int32": rapid.Int32().AsAny(), "int64": rapid.Int64().AsAny(), "sfixed64": rapid.Int64().AsAny(),
		"fixed32": rapid.Uint32().AsAny(), "uint64": rapid.Uint64().AsAny(), "bool": rapid.Bool().AsAny(),
		"float":  rapid.OneOf(rapid.Float32(), rapid.Map(odd, func(f float64) float32 { return float32(f) })).AsAny(),
		"double": rapid.OneOf(rapid.Float64(), odd).AsAny(),
		"string": rapid.String().AsAny(), "bytes": rapid.SliceOf(rapid.Byte()).AsAny(),
		"enum": rapid.SampledFrom([]protoreflect.EnumNumber{0, 1, 7, -1}).AsAny(),
	}[field.Kind().String()].Draw(t, "value"))
}

func TestAnyProtobufValueComesBackFromItsJSONByteForByte(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.Add(registrytest.Protobuf, protoEverything)
	compiled, err := compileProtobuf(source{text: s.Text})
	require.NoError(t, err)
	rapid.Check(t, func(t *rapid.T) {
		m := drawMessage(t, compiled.(*protobufSchema).messages[0].descriptor, 2)
		if rapid.Bool().Draw(t, "unknown") {
			m.SetUnknown(protoBytes(99, rapid.SliceOf(rapid.Byte()).Draw(t, "field")))
		}
		body, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
		require.NoError(t, err)
		value := firstMessage(s, body)

		text, err := r.show(value)
		require.NoError(t, err)
		back, err := r.edit(value, text)
		require.NoError(t, err, text)
		require.Equal(t, value, back, text)
	})
}

func TestOptionsThatChangeTheEncodingAreKept(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, text := range []string{
		`syntax = "proto3"; option java_package = "shop"; enum E { option allow_alias = true; A = 0; B = 0; }
			message M { repeated int32 n = 1 [packed = false, json_name = "other"]; }`,
		`edition = "2023"; message M { repeated int32 n = 1 [features.repeated_field_encoding = EXPANDED]; }`,
	} {
		value := firstMessage(r.Add(registrytest.Protobuf, text), protoNumber(1, 5), protoNumber(1, 6))
		assert.Equal(t, `{"n":[5,6]}`, r.mustShow(value))
		assert.Equal(t, value, r.mustEdit(value, `{"n":[5,6]}`))
	}
}
