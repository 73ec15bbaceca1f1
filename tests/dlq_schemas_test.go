package tests

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/registrytest"
	"github.com/millrace/millrace/schemaregistry"
)

// payment is what a service's own code writes and reads, without package schemaregistry.
type payment struct {
	Payer    string `avro:"payer"`
	Currency string `avro:"currency"`
}

// paymentFormat is a serializer and its deserializer.
type paymentFormat struct {
	kind    registrytest.Type
	schema  string
	indexes []byte
	encode  func(payment) ([]byte, error)
	decode  func([]byte) (payment, error)
}

var avroPayment = avro.MustParse(`{"type":"record","name":"Payment","fields":[{"name":"payer","type":"string"},{"name":"currency","type":"string"}]}`)

var paymentFormats = map[string]paymentFormat{
	"Avro": {
		kind: registrytest.Avro, schema: avroPayment.String(),
		encode: func(p payment) ([]byte, error) { return avroPayment.Encode(p) },
		decode: func(body []byte) (p payment, err error) {
			_, err = avroPayment.Decode(body, &p)
			return p, err
		},
	},
	// Mixin stands in for generated code: it has two strings, with the same field numbers.
	"Protobuf": {
		kind: registrytest.Protobuf, schema: `syntax = "proto3"; message Ping {} message Payment { string payer = 1; string currency = 2; }`,
		indexes: []byte{2, 2},
		encode:  func(p payment) ([]byte, error) { return proto.Marshal(&apipb.Mixin{Name: p.Payer, Root: p.Currency}) },
		decode: func(body []byte) (payment, error) {
			var m apipb.Mixin
			err := proto.Unmarshal(body, &m)
			return payment{m.GetName(), m.GetRoot()}, err
		},
	},
}

// payments is a queue in which a running consumer has parked two payments for their currency. Zoë's is entry 0-1.
type payments struct {
	*queue
	registry *registrytest.Registry
	codec    *schemaregistry.Codec
	value    []byte // The value is that of Zoë's payment.
	charged  chan payment
}

const zoesPayment = `{"payer":"Zoë & Co","currency":"EURO"}`

func parkPayments(t *testing.T, format paymentFormat, idInHeader bool) payments {
	t.Helper()
	p := payments{registry: registrytest.Start(), charged: make(chan payment, 10)}
	t.Cleanup(p.registry.Close)
	keys, values := p.registry.Add(registrytest.Avro, `"long"`), p.registry.Add(format.kind, format.schema)
	var err error
	p.codec, err = schemaregistry.New(schemaregistry.Config{URL: p.registry.URL})
	require.NoError(t, err)
	tp := newTopic(t, 1)
	p.queue = tp.queue(func(c *dlq.Config) { c.Codec = p.codec })

	prefix, header := values.Frame(format.indexes), ""
	if idInHeader {
		prefix, header = nil, string(append(values.Header(), format.indexes...))
	}
	for i, payer := range []string{"Ann", "Zoë & Co"} {
		key, err := avro.MustParse(`"long"`).Encode(77000 + i)
		require.NoError(t, err)
		body, err := format.encode(payment{payer, "EURO"})
		require.NoError(t, err)
		p.value = slices.Concat(prefix, body)
		record := &sarama.ProducerMessage{Topic: tp.name, Key: sarama.ByteEncoder(keys.Frame(key)), Value: sarama.ByteEncoder(p.value)}
		if idInHeader {
			record.Headers = headers("__value_schema_id", header)
		}
		tp.send(record)
	}

	p.serve(tp.config(plain), func(msg *message.Message) error {
		body, framed := bytes.CutPrefix(msg.Payload, prefix)
		if !framed || msg.Metadata.Get("__value_schema_id") != header {
			return dlq.Permanent(errors.New("not the schema of a payment"))
		}
		decoded, err := format.decode(body)
		if err != nil || decoded.Currency != "EUR" {
			return dlq.Permanent(errors.Join(errDeclined, err))
		}
		p.charged <- decoded
		return nil
	})
	p.awaitEntries(2)
	return p
}

func eachPaymentFormat(t *testing.T, test func(*testing.T, payments)) {
	for name, format := range paymentFormats {
		for place, idInHeader := range map[string]bool{"prefix": false, "header": true} {
			t.Run(name+"/"+place, func(t *testing.T) {
				t.Parallel()
				test(t, parkPayments(t, format, idInHeader))
			})
		}
	}
}

// exportedEntry has the fields of "export" that concern schemas.
type exportedEntry struct {
	KeyJSON     json.RawMessage `json:"key_json"`
	ValueJSON   json.RawMessage `json:"value_json"`
	ValueBase64 []byte          `json:"value_base64"`
	DecodeError string          `json:"decode_error"`
}

// exportOne requires that just one entry matches.
func (p payments) exportOne(args ...string) (e exportedEntry) {
	t := p.source.t
	t.Helper()
	status, stdout, stderr := runCommand(p.ctx(),
		append([]string{"dlq", "--brokers", strings.Join(p.source.brokers, ","), "--topic", p.letters.name, "export"}, args...)...)
	require.Zero(t, status, stderr)
	require.NoError(t, json.Unmarshal([]byte(stdout), &e), stdout)
	return e
}

func TestCommandShowsFindsEditsAndReplaysAnEntryWithASchema(t *testing.T) {
	t.Parallel()
	eachPaymentFormat(t, func(t *testing.T, p payments) {
		registry := "--schema-registry=" + p.registry.URL
		shown := p.command(0, "show", "0-1", registry)
		require.Contains(t, shown, `"payer": "Zoë & Co"`)
		require.Regexp(t, `(?m)^Key +77001$`, shown)

		require.Regexp(t, `^ID .*\n0-1 .*\n$`, p.command(0, "preview", "--contains", `"payer":"Zoë & Co"`, registry))
		found := p.exportOne("--contains", "77001", registry)
		require.Equal(t, "77001", string(found.KeyJSON))
		require.JSONEq(t, zoesPayment, string(found.ValueJSON))

		file := p.command(0, "show", "0-1", "--payload", "--decode", registry)
		misspelt := tempFile(t, strings.Replace(file, "currency", "curency", 1))
		require.Contains(t, p.command(1, "process", "0-1", "--json-file", misspelt, registry), `field "curency"`)
		require.Equal(t, dlq.Pending, p.preview(dlq.Query{})[1].State)

		saved := "\ufeff" + strings.NewReplacer("EURO", "EUR", "\n", "\r\n").Replace(file)
		p.command(0, "process", "0-1", "--wait", "--json-file", tempFile(t, saved), registry)
		require.Equal(t, payment{"Zoë & Co", "EUR"}, await(t, "the edit is charged", p.charged))
		require.Equal(t, []dlq.ID{"0-0"}, ids(p.preview(dlq.Query{})))
	})
}

func TestAProgramFindsEditsAndReplaysAnEntryWithASchema(t *testing.T) {
	t.Parallel()
	eachPaymentFormat(t, func(t *testing.T, p payments) {
		result := p.process(dlq.Query{Contains: `"payer":"Zoë & Co"`, All: true}, dlq.ProcessOptions{
			Wait: true,
			Edit: func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
				text, err := p.codec.ToJSON(t.Context(), e.Record, dlq.ValuePart)
				require.NoError(t, err)
				require.Equal(t, zoesPayment, string(text))
				e.Record.Value, err = p.codec.FromJSON(t.Context(), e.Record, dlq.ValuePart, bytes.Replace(text, []byte("EURO"), []byte("EUR"), 1))
				return e.Record, err
			},
		})
		require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, result)
		require.Equal(t, payment{"Zoë & Co", "EUR"}, await(t, "the edit is charged", p.charged))
	})
}

func TestARegistryThatIsDownLeavesTheRawBytesAndANote(t *testing.T) {
	t.Parallel()
	p := parkPayments(t, paymentFormats["Avro"], false)
	// A closed server's port could be given to another test's.
	p.registry.Override(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	registry := "--schema-registry=" + p.registry.URL
	const note = "the schema registry is unavailable"

	shown := p.command(0, "show", "0-1", registry)
	require.Contains(t, shown, note)
	require.Contains(t, shown, "EURO")
	require.Equal(t, 1, p.registry.Requests())

	searched := p.command(0, "preview", "--contains", "Zoë", registry)
	require.Contains(t, searched, note)
	require.Regexp(t, `(?m)^0-1 +pending`, searched)

	exported := p.exportOne("0-1", registry)
	require.Contains(t, exported.DecodeError, note)
	require.Empty(t, exported.ValueJSON)
	require.Equal(t, p.value, exported.ValueBase64)

	require.Contains(t, p.command(1, "show", "0-1", "--payload", "--decode", registry), note)
	require.Contains(t, p.command(1, "process", "0-1", "--json-file", tempFile(t, zoesPayment), registry), note)

	require.Equal(t, []dlq.ID{"0-1"}, ids(p.preview(dlq.Query{Contains: "Zoë"})))
}

func TestBytesThatDoNotDecodeAreShownRawWithANoteAndCanBeReplaced(t *testing.T) {
	t.Parallel()
	p := parkPayments(t, paymentFormats["Avro"], false)
	damaged := slices.Concat(bytes.TrimSuffix(p.value, []byte("EURO")), []byte{0xff})
	p.source.send(&sarama.ProducerMessage{Topic: p.source.name, Value: sarama.ByteEncoder(damaged)})
	p.awaitEntries(3)
	registry := "--schema-registry=" + p.registry.URL
	const note = "the bytes do not decode with schema 2"

	shown := p.command(0, "show", "0-2", registry)
	require.Contains(t, shown, note)
	require.Contains(t, shown, "00 00 00 00 02")
	exported := p.exportOne("0-2", registry)
	require.Contains(t, exported.DecodeError, note)
	require.Equal(t, damaged, exported.ValueBase64)
	require.Contains(t, p.command(0, "preview", registry), `{"payer":"Ann"`)

	p.command(0, "process", "0-2", "--wait", "--json-file", tempFile(t, `{"payer":"Bo","currency":"EUR"}`), registry)
	require.Equal(t, payment{"Bo", "EUR"}, await(t, "the replacement is charged", p.charged))
}

func TestNoOutputHoldsTheRegistrysSecrets(t *testing.T) {
	t.Parallel()
	p := parkPayments(t, paymentFormats["Avro"], false)
	const secret = "hunter2"
	encoded := base64.StdEncoding.EncodeToString([]byte("ann:" + secret))
	properties := func(line string) string {
		return "--command-config=" + tempFile(t, fmt.Sprintf("schema.registry.url=%s\n%s\n", p.registry.URL, line))
	}
	edit := tempFile(t, zoesPayment)
	for login, authorization := range map[string]string{
		"--schema-registry=" + strings.Replace(p.registry.URL, "//", "//ann:"+secret+"@", 1): "Basic " + encoded,
		properties("basic.auth.user.info=ann:" + secret):                                     "Basic " + encoded,
		properties("bearer.auth.token=" + secret):                                            "Bearer " + secret,
	} {
		for _, c := range []struct {
			required, want string
			status         int
		}{{authorization, `"payer"`, 0}, {"Bearer another", "401 Unauthorized", 1}} {
			p.registry.Require(c.required)
			outputs := []string{
				p.command(0, "show", "0-1", login),
				p.command(0, "preview", "--contains", "Zoë", "--json", login),
				p.command(0, "export", login),
				p.command(c.status, "show", "0-1", "--payload", "--decode", login),
			}
			for _, output := range outputs {
				require.Contains(t, output, c.want)
			}
			all := strings.Join(outputs, "") + p.command(c.status, "process", "0-1", "--json-file", edit, "--dry-run", login)
			require.NotContains(t, all, secret)
			require.NotContains(t, all, encoded)
		}
	}
	require.NotContains(t, p.command(1, "show", "0-1", "--schema-registry", "http://ann:"+secret+"%@127.0.0.1"), secret)
}
