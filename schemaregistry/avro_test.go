package schemaregistry

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/registrytest"
)

func avroLong(n int64) []byte     { return binary.AppendVarint(nil, n) }
func avroBytes(b ...byte) []byte  { return append(avroLong(int64(len(b))), b...) }
func avroText(text string) []byte { return avroBytes([]byte(text)...) }
func avroDouble(f float64) []byte { return binary.LittleEndian.AppendUint64(nil, math.Float64bits(f)) }

func logical(kind, name string) string {
	return fmt.Sprintf(`{"type":%q,"logicalType":%q}`, kind, name)
}

// avroHolder returns a record whose field "x" has the given type.
func avroHolder(fieldType string) string {
	return `{"type":"record","name":"Holder","namespace":"shop","fields":[{"name":"x","type":` + fieldType + `}]}`
}

const (
	avroMoney = `{"type":"bytes","logicalType":"decimal","precision":6,"scale":2}`
	avroState = `{"type":"enum","name":"State","symbols":["NEW","PAID"]}`
	avroLines = `{"type":"array","items":{"type":"record","name":"Line","fields":[{"name":"count","type":"int","default":1}]}}`
	avroChain = `{"type":"record","name":"Link","fields":[{"name":"next","type":["null","Link"]}]}`
)

func TestAvroValuesAreShownInTheirReadableForm(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, c := range []struct {
		schema string
		bytes  []byte
		want   string
	}{
		{`"long"`, avroLong(math.MaxInt64), `9223372036854775807`},
		{`"string"`, avroText("é\u2028<&>\"\\\n\x01"), "\"é\u2028<&>" + `\"\\\n\u0001"`},
		{`"bytes"`, avroBytes(0xff, 0), `"/wA="`},
		{`"double"`, avroDouble(1234567.25), `1234567.25`},
		{`"double"`, avroDouble(math.Inf(-1)), `"-Infinity"`},
		{`"double"`, avroDouble(math.Copysign(0, -1)), `-0`},
		{`"float"`, binary.LittleEndian.AppendUint32(nil, math.Float32bits(0.1)), `0.1`},
		{avroState, avroLong(1), `"PAID"`},
		{avroMoney, avroBytes(0xfb), `"-0.05"`},
		{avroMoney, avroBytes(0, 0x80), `"1.28"`},
		{avroMoney, avroBytes(0x80), `"-1.28"`},
		{`{"type":"fixed","name":"F","size":3,"logicalType":"decimal","precision":4}`, []byte{0xff, 0xff, 0x80}, `"-128"`},
		{`{"type":"fixed","name":"F","size":16,"logicalType":"uuid"}`, []byte("0123456789abcdef"), `"30313233-3435-3637-3839-616263646566"`},
		{logical("long", "timestamp-millis"), avroLong(-1), `"1969-12-31T23:59:59.999Z"`},
		{logical("long", "timestamp-millis"), avroLong(math.MaxInt64), `9223372036854775807`},
		{logical("long", "local-timestamp-nanos"), avroLong(1), `"1970-01-01T00:00:00.000000001"`},
		{logical("long", "time-micros"), avroLong(-5), `-5`},
		{logical("long", "no-such-type"), avroLong(5), `5`},
		{`["null","string"]`, slices.Concat(avroLong(1), avroText("a")), `"a"`},
		{`["string","null"]`, avroLong(1), `null`},
		{`["int","long"]`, slices.Concat(avroLong(1), avroLong(7)), `{"long":7}`},
		{`["string",` + avroState + `]`, slices.Concat(avroLong(1), avroLong(0)), `{"shop.State":"NEW"}`},
		{avroChain, slices.Concat(avroLong(1), avroLong(0)), `{"next":{"next":null}}`},
	} {
		value := r.Add(registrytest.Avro, avroHolder(c.schema)).Frame(c.bytes)
		want := `{"x":` + c.want + `}`
		assert.Equal(t, want, r.mustShow(value), c.schema)
		assert.Equal(t, value, r.mustEdit(value, want), c.schema)
	}
}

func TestAnAvroMapIsShownInTheOrderOfItsKeys(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	value := r.Add(registrytest.Avro, `{"type":"map","values":"null"}`).Frame(slices.Concat(avroLong(3), avroText("b"), avroText("c"), avroText("a"), avroLong(0)))
	assert.Equal(t, `{"a":null,"b":null,"c":null}`, r.mustShow(value))
}

func TestAnAvroEditMayWriteTheSameValueAnotherWay(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, c := range []struct{ schema, edited, want string }{
		{avroMoney, `12.5`, `"12.50"`},
		{avroMoney, `"0012.500"`, `"12.50"`},
		{logical("long", "timestamp-millis"), `"2026-01-01T02:00:00+02:00"`, `"2026-01-01T00:00:00Z"`},
		{logical("int", "date"), `1`, `"1970-01-02"`},
	} {
		value := r.Add(registrytest.Avro, avroHolder(c.schema)).Frame(nil)
		assert.Equal(t, `{"x":`+c.want+`}`, r.mustShow(r.mustEdit(value, `{"x":`+c.edited+`}`)))
	}
}

func TestAFaultyAvroEditIsRefusedWithItsField(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, c := range []struct{ schema, edited, want string }{
		{avroLines, `[{"count":1},{"cuont":1}]`, `"x[1].cuont": the schema has no such field`},
		{avroLines, `[{}]`, `"x[0].count": it is missing`},
		{avroLines, `[{"count":1,"count":2}]`, `"x[0].count": it is given twice`},
		{avroLines, `[{"count":"1"}]`, `"x[0].count": expected an integer of at most 32 bits, but got "1"`},
		{avroLines, `[{"count":2147483648}]`, `"x[0].count": expected an integer`},
		{avroLines, `null`, `"x": expected an array, but got null`},
		{`"long"`, `1.5`, `"x": expected an integer`},
		{`"long"`, `9.007199254740993e15`, `"x": expected an integer`},
		{`"float"`, `1e39`, `"x": expected a number`},
		{`"boolean"`, `"true"`, `"x": expected true or false`},
		{`"string"`, `5`, `"x": expected a string, but got 5`},
		{`"null"`, `0`, `"x": expected null`},
		{`"bytes"`, `"!"`, `"x": expected bytes in base64`},
		{`{"type":"fixed","name":"F","size":2}`, `"AA=="`, `"x": expected 2 bytes`},
		{`{"type":"fixed","name":"F","size":16,"logicalType":"uuid"}`, `"7"`, `"x": expected a UUID`},
		{`{"type":"map","values":"int"}`, `{"k":true}`, `"x.k": expected an integer`},
		{avroState, `"paid"`, `"x": expected one of NEW, PAID`},
		{avroMoney, `"1.005"`, `"x": expected at most 4 digits before the point and 2 after it`},
		{avroMoney, `"10000"`, `"x": expected at most 4 digits`},
		{avroMoney, `"1,50"`, `"x": expected a decimal`},
		{logical("long", "timestamp-millis"), `"2026-01-01T00:00:00.0001Z"`, `"x": expected a time in the type's range, in steps of 1ms`},
		{logical("long", "timestamp-millis"), `"2026-01-01T00:00:00"`, `"x": expected the form`},
		{logical("long", "timestamp-nanos"), `"2300-01-01T00:00:00Z"`, `"x": expected a time in the type's range`},
		{logical("long", "timestamp-nanos"), `"2026-01-01T00:00:00.0000000001Z"`, `"x": expected a time`},
		{`["null","int","long"]`, `7`, `"x": expected {"int":…} or {"long":…} or null, but got 7`},
		{`["int","long"]`, `{"int":1,"long":1}`, `"x": expected {"int":…} or {"long":…}, but`},
		{`["int"]`, `null`, `"x": expected an integer`},
	} {
		_, err := r.edit(r.Add(registrytest.Avro, avroHolder(c.schema)).Frame(nil), `{"x":`+c.edited+`}`)
		assert.ErrorContains(t, err, "field "+c.want)
	}
}

func TestDamagedAvroGivesAnError(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, c := range []struct {
		name, schema string
		bytes        []byte
	}{
		{"cut short", `"string"`, avroText("order")[:3]},
		{"bytes after the value", `"long"`, []byte{2, 2}},
		{"a huge string", `"string"`, avroLong(1 << 50)},
		{"a negative length", `"bytes"`, avroLong(-2)},
		{"a huge array", `{"type":"array","items":"long"}`, avroLong(1 << 40)},
		{"a huge array of nothing", `{"type":"array","items":"null"}`, append(avroLong(1<<40), 0)},
		{"a huge map", `{"type":"map","values":"null"}`, avroLong(1 << 40)},
		{"no such branch", `["null","long"]`, avroLong(2)},
		{"no such symbol", avroState, avroLong(2)},
		{"not UTF-8", `"string"`, avroBytes(0xff)},
		{"a decimal without digits", avroMoney, avroBytes()},
		{"a decimal without end", avroMoney, avroText(strings.Repeat("7", 1<<20))},
		{"nested a million deep", avroChain, append(slices.Repeat(avroLong(1), 1<<20), 0)},
		{"a record that holds itself", `"Holder"`, nil},
	} {
		text, err := r.show(r.Add(registrytest.Avro, avroHolder(c.schema)).Frame(c.bytes))
		require.ErrorContains(t, err, "schema", c.name)
		assert.Less(t, len(err.Error()), 500, c.name)
		assert.Empty(t, text, c.name)
	}
}

func TestAvroReferencesAreFollowedOnceEach(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	money := r.Add(registrytest.Avro, `{"type":"record","name":"base.Money","fields":[{"name":"amount","type":`+avroMoney+`}]}`).As("base.Money")
	line := r.Add(registrytest.Avro, `{"type":"record","name":"Line","namespace":"base","fields":[{"name":"price","type":"Money"}]}`, money).As("base.Line")
	value := r.Add(registrytest.Avro, `["base.Money","base.Line"]`, line, money).Frame(slices.Concat(avroLong(1), avroBytes(100)))

	const want = `{"base.Line":{"price":{"amount":"1.00"}}}`
	assert.Equal(t, want, r.mustShow(value))
	assert.Equal(t, value, r.mustEdit(value, want))
	assert.Equal(t, 3, r.Requests())
}

// avroCase is a schema, and a generator of its values that owes nothing to the code under test.
type avroCase struct {
	tag    string // A union may have each tag once.
	schema string
	values *rapid.Generator[[]byte]
}

var avroTexts = rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"NaN", "null", "long", "map", "n1"}))

func avroLeaves(name string) []avroCase {
	ints := rapid.Map(rapid.Int64Range(math.MinInt32, math.MaxInt32), avroLong)
	longs := rapid.Map(rapid.Int64(), avroLong)
	doubles := rapid.OneOf(rapid.Float64(), rapid.SampledFrom([]float64{math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1)}))
	floats := rapid.OneOf(rapid.Float32(), rapid.SampledFrom([]float32{float32(math.NaN()), float32(math.Inf(1))}))
	sized := func(n int) *rapid.Generator[[]byte] { return rapid.SliceOfN(rapid.Byte(), n, n) }
	fixed := func(rest string) string { return fmt.Sprintf(`{"type":"fixed","name":%q,%s}`, name, rest) }
	decimals := rapid.Map(rapid.SliceOfN(rapid.Byte(), 1, 15), func(b []byte) []byte {
		for len(b) > 1 && int8(b[0]) == int8(b[1])>>7 {
			b = b[1:] // The first byte only repeats the sign.
		}
		return avroBytes(b...)
	})
	leaves := []avroCase{
		{"null", `"null"`, rapid.Just([]byte{})},
		{"boolean", `"boolean"`, rapid.SampledFrom([][]byte{{0}, {1}})},
		{"int", `"int"`, ints},
		{"int", logical("int", "date"), ints},
		{"int", logical("int", "time-millis"), ints},
		{"long", `"long"`, longs},
		{"float", `"float"`, rapid.Map(floats, func(f float32) []byte { return binary.LittleEndian.AppendUint32(nil, math.Float32bits(f)) })},
		{"double", `"double"`, rapid.Map(doubles, avroDouble)},
		{"string", `"string"`, rapid.Map(avroTexts, avroText)},
		{"string", logical("string", "uuid"), rapid.Map(avroTexts, avroText)},
		{"bytes", `"bytes"`, rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) []byte { return avroBytes(b...) })},
		{"bytes", logical("bytes", "big-decimal"), decimals},
		{"bytes", `{"type":"bytes","logicalType":"decimal","precision":38,"scale":9}`, decimals},
		{name, fixed(`"size":3`), sized(3)},
		{name, fixed(`"size":12,"logicalType":"duration"`), sized(12)},
		{name, fixed(`"size":16,"logicalType":"uuid"`), sized(16)},
		{name, fixed(`"size":8,"logicalType":"decimal","precision":18,"scale":18`),
			rapid.Map(rapid.Int64Range(1-1e18, 1e18-1), func(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) })},
		{name, fmt.Sprintf(`{"type":"enum","name":%q,"symbols":["NaN","long"]}`, name), rapid.Map(rapid.Int64Range(0, 1), avroLong)},
	}
	for unit := range strings.FieldsSeq("time-micros timestamp-millis timestamp-micros timestamp-nanos local-timestamp-millis local-timestamp-nanos") {
		leaves = append(leaves, avroCase{"long", logical("long", unit), longs})
	}
	return leaves
}

// drawAvro draws a schema. Its maps have at most one entry, so that each value has one encoding.
func drawAvro(t *rapid.T, depth int, names *int) avroCase {
	*names++
	name := fmt.Sprint("n", *names)
	shape := rapid.SampledFrom([]string{"union", "record", "array", "map", "leaf", "leaf"}).Draw(t, "shape")
	if depth == 0 || shape == "leaf" {
		return rapid.SampledFrom(avroLeaves(name)).Draw(t, "leaf")
	}
	var parts []avroCase
	var schemas []string
	for i := range rapid.IntRange(1, 4).Draw(t, "parts") {
		part := drawAvro(t, depth-1, names)
		switch {
		case shape == "record":
			schemas = append(schemas, fmt.Sprintf(`{"name":%q,"type":%s}`, []string{"long", "map", "n1", "a"}[i], part.schema))
		case shape == "union" && (part.tag == "union" || slices.ContainsFunc(parts, func(c avroCase) bool { return c.tag == part.tag })):
			continue
		default:
			schemas = append(schemas, part.schema)
		}
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return avroLeaves(name)[0]
	}
	switch shape {
	case "union":
		return avroCase{shape, "[" + strings.Join(schemas, ",") + "]", rapid.Custom(func(t *rapid.T) []byte {
			i := rapid.IntRange(0, len(parts)-1).Draw(t, "branch")
			return append(avroLong(int64(i)), parts[i].values.Draw(t, "value")...)
		})}
	case "array":
		return avroCase{shape, `{"type":"array","items":` + schemas[0] + `}`, rapid.Map(rapid.SliceOfN(parts[0].values, 0, 3), avroBlock)}
	case "map":
		entry := rapid.Custom(func(t *rapid.T) []byte {
			return append(avroText(avroTexts.Draw(t, "key")), parts[0].values.Draw(t, "value")...)
		})
		return avroCase{shape, `{"type":"map","values":` + schemas[0] + `}`, rapid.Map(rapid.SliceOfN(entry, 0, 1), avroBlock)}
	}
	return avroCase{name, fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, strings.Join(schemas, ",")), rapid.Custom(func(t *rapid.T) []byte {
		var record []byte
		for _, part := range parts {
			record = append(record, part.values.Draw(t, "field")...)
		}
		return record
	})}
}

func avroBlock(items [][]byte) []byte {
	if len(items) == 0 {
		return avroLong(0)
	}
	return slices.Concat(avroLong(int64(len(items))), slices.Concat(items...), avroLong(0))
}

func TestAnyAvroValueComesBackFromItsJSONByteForByte(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		c := drawAvro(t, 3, new(int))
		compiled, err := compileAvro(source{text: avroHolder(c.schema)})
		require.NoError(t, err, c.schema)
		f, _, _ := compiled.choose(nil)
		for _, value := range rapid.SliceOfN(c.values, 5, 20).Draw(t, "values") {
			text, err := f.toJSON(value)
			require.NoError(t, err, c.schema)
			e, err := readEdit(text)
			require.NoError(t, err)
			require.Equal(t, string(e.text), string(text), "The text must be compact.")
			back, err := f.fromJSON(e, value)
			require.NoError(t, err, "%s\n%s", c.schema, text)
			require.Equal(t, string(value), string(back), "%s\n%s", c.schema, text)
		}
	})
}

func TestADecimalIsShownAsItsExactValue(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		n, scale := rapid.Int64().Draw(t, "unscaled"), rapid.IntRange(0, 18).Draw(t, "scale")
		text, err := decimalType{precision: 19, scale: scale}.show(nil, binary.BigEndian.AppendUint64(nil, uint64(n)))
		require.NoError(t, err)
		var shown string
		require.NoError(t, json.Unmarshal(text, &shown))
		require.Equal(t, big.NewRat(n, int64(math.Pow10(scale))).FloatString(scale), shown)
	})
}

func TestAnAvroSchemaThatOnlyARegistryAcceptsStillDecodes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	value := r.Add(registrytest.Avro, `{"type":"record","name":"Order","namespace":"my-shop","fields":[
		{"name":"default","type":"string","default":null},
		{"name":"größe","type":["null","int"],"default":"null"},
		{"name":"total","type":{"type":"bytes","logicalType":"decimal","precision":1,"scale":2}}]}`).
		Frame(slices.Concat(avroText("a"), avroLong(0), avroBytes(1)))
	const want = `{"default":"a","größe":null,"total":"AQ=="}`
	assert.Equal(t, want, r.mustShow(value))
	assert.Equal(t, value, r.mustEdit(value, want))
}
