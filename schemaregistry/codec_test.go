package schemaregistry

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/registrytest"
)

// order is about 200 bytes in Avro and in Protobuf. It is a valid edit in all three formats.
const order = `{"id":"5f0c2f6e-8a57-4d0b-9a44-3b1f0c9d7e21","customer":"zoë.example@shop.invalid","state":"PAID","total":"1234.50",` +
	`"placed_at":"2026-03-04T05:06:07.123Z","lines":[{"sku":"KETTLE-STEEL-17","count":2},{"sku":"MUG-BLUE-04","count":6}],` +
	`"note":"Leave it with the neighbour at number 12, please.","tags":{"channel":"web","region":"eu-west"}}`

// orders returns order in each format.
func (r rig) orders() map[string][]byte {
	avro := r.Add(registrytest.Avro, `{"type":"record","name":"Order","fields":[{"name":"id","type":"string"},{"name":"customer","type":"string"},
		{"name":"state","type":`+avroState+`},{"name":"total","type":`+avroMoney+`},{"name":"placed_at","type":`+logical("long", "timestamp-millis")+`},
		{"name":"lines","type":{"type":"array","items":{"type":"record","name":"Line","fields":[{"name":"sku","type":"string"},{"name":"count","type":"int"}]}}},
		{"name":"note","type":["null","string"]},{"name":"tags","type":{"type":"map","values":"string"}}]}`)
	protobuf := r.Add(registrytest.Protobuf, protoHeader+`message Order { string id = 1; string customer = 2; State state = 3; string total = 4;
		google.protobuf.Timestamp placed_at = 5; repeated Line lines = 6; optional string note = 7; map<string, string> tags = 8; }
		message Line { string sku = 1; int32 count = 2; } enum State { NEW = 0; PAID = 1; }`)
	return map[string][]byte{
		"Avro":     r.mustEdit(avro.Frame(nil), order),
		"Protobuf": r.mustEdit(firstMessage(protobuf), order),
		"JSON":     r.Add(registrytest.JSON, `{"type":"object"}`).Frame([]byte(order)),
	}
}

func TestBytesOfAnotherFormatCostNoRequest(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, value := range [][]byte{nil, {}, {0, 0, 0, 1}, []byte(order), binary.BigEndian.AppendUint64(nil, 1_000_000), {0, 0x80, 0, 0, 1}, bytes.Repeat([]byte{1}, 20)} {
		text, err := r.codec.ToJSON(t.Context(), withValue(value), dlq.ValuePart)
		require.NoError(t, err)
		assert.Nil(t, text)
		_, err = r.edit(value, `{}`)
		assert.ErrorContains(t, err, "names no schema")
	}
	assert.Zero(t, r.Requests())
}

func TestTheLastHeaderOfAPartNamesItsSchema(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	text, empty := r.Add(registrytest.Avro, `"string"`), r.Add(registrytest.Protobuf, `syntax = "proto3"; message M { int32 n = 1; }`)
	record := &sarama.ConsumerMessage{Key: avroText("k"), Value: protoNumber(1, 5), Headers: []*sarama.RecordHeader{
		{Key: []byte("__value_schema_id"), Value: text.Header()},
		{Key: []byte("__value_schema_id"), Value: append(empty.Header(), 0)},
		{Key: []byte("__key_schema_id"), Value: text.Header()},
	}}
	for part, want := range map[dlq.Part]string{dlq.KeyPart: `"k"`, dlq.ValuePart: `{"n":5}`} {
		shown, err := r.codec.ToJSON(t.Context(), record, part)
		require.NoError(t, err)
		assert.Equal(t, want, string(shown))
	}

	encoded, err := r.codec.FromJSON(t.Context(), record, dlq.ValuePart, []byte(`{"n":0}`))
	require.NoError(t, err)
	assert.Equal(t, []byte{}, encoded, "An empty message is not a tombstone.")

	record.Value = nil
	shown, err := r.codec.ToJSON(t.Context(), record, dlq.ValuePart)
	require.NoError(t, err)
	assert.Nil(t, shown)

	record.Headers[2].Value = text.Header()[:9]
	_, err = r.codec.ToJSON(t.Context(), record, dlq.KeyPart)
	assert.ErrorContains(t, err, "the header __key_schema_id holds no schema id")
}

func TestAnEditIsReadAsEditorsSaveIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var indented bytes.Buffer
	require.NoError(t, json.Indent(&indented, []byte(order), "", "\t"))
	windows := strings.ReplaceAll(indented.String()+"\n", "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)

	for name, value := range r.orders() {
		for _, file := range []string{windows, "\ufeff" + windows, wide} {
			assert.Equal(t, order, r.mustShow(r.mustEdit(value, file)), name)
		}
		for file, want := range map[string]string{
			"":                                     "line 1: unexpected end",
			order + "\n" + order:                   "line 2: invalid character '{' after top-level value",
			strings.Replace(windows, ",", ",,", 1): "line 2: invalid character ','",
			strings.Replace(order, "ë", "\xeb", 1): "not UTF-8",
		} {
			_, err := r.edit(value, file)
			assert.ErrorContains(t, err, want, name)
		}
	}
}

func TestAnEditLeavesTheRecordAsItWas(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for name, value := range r.orders() {
		before := slices.Clone(value)
		changed := strings.Replace(order, "1234.50", "9.99", 1)
		assert.Equal(t, changed, r.mustShow(r.mustEdit(value, changed)), name)
		assert.Equal(t, before, value, name)
	}
}

func TestAnyDamageGivesAnErrorOrValidJSON(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for name, value := range r.orders() {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			from := rapid.IntRange(5, len(value)).Draw(t, "from")
			to := min(from+rapid.IntRange(0, 4).Draw(t, "length"), len(value))
			text, err := r.show(slices.Concat(value[:from], rapid.SliceOfN(rapid.Byte(), 0, 10).Draw(t, "damage"), value[to:]))
			if err == nil {
				require.NoError(t, checkJSON([]byte(text)), text)
			}
		}))
	}
}

func BenchmarkToJSON(b *testing.B) {
	r := newRig(b)
	values := r.orders()
	values["OtherBytes"] = []byte(order)
	for _, name := range []string{"Avro", "Protobuf", "JSON", "OtherBytes"} {
		b.Run(name, func(b *testing.B) {
			record, ctx := withValue(values[name]), b.Context()
			b.ReportAllocs()
			for b.Loop() {
				if _, err := r.codec.ToJSON(ctx, record, dlq.ValuePart); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(len(record.Value)), "payload-bytes")
		})
	}
}
