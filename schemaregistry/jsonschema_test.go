package schemaregistry

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/registrytest"
)

const jsonOrder = `{"type":"object","required":["id"],"properties":{
	"id":{"type":"integer","maximum":9007199254740993},
	"note":{"type":"string"},
	"lines":{"type":"array","items":{"$ref":"#/definitions/line"}},
	"tags":{"properties":{"a":{}},"additionalProperties":{"type":"string"}},
	"extra":{"type":"object"}},
	"definitions":{"line":{"allOf":[{"properties":{"sku":{"type":"string"}}},{"properties":{"count":{"minimum":1}}}]}}}`

func TestJSONKeepsItsNumbersAndOrderButNotItsSpacesAndEscapes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.Add(registrytest.JSON, jsonOrder)
	value := s.Frame([]byte(`{ "note": "\u003c \u00e9\/\ud83d\ude42 \ud83d \u0022\\u0041\u000a", "id": 9007199254740993, "unlisted": 1.10 }`))
	const want = `{"note":"< é/🙂 \ud83d \"\\u0041\n","id":9007199254740993,"unlisted":1.10}`
	assert.Equal(t, want, r.mustShow(value))
	assert.Equal(t, s.Frame([]byte(want)), r.mustEdit(value, want))
}

func TestAnyTextIsWrittenOneWayHoweverItWasEscaped(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text")
		written := appendString(nil, text)
		var back string
		require.NoError(t, json.Unmarshal(written, &back))
		require.Equal(t, text, back)

		byGo, err := json.Marshal(text)
		require.NoError(t, err)
		require.Equal(t, string(written), string(compact(byGo)))
		escaped := []byte(`"`)
		for _, unit := range utf16.Encode([]rune(text)) {
			escaped = fmt.Appendf(escaped, `\u%04X`, unit)
		}
		require.Equal(t, string(written), string(compact(append(escaped, '"'))))
	})
}

func TestJSONThatBreaksItsSchemaIsShownButWhatIsNotJSONIsNot(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.Add(registrytest.JSON, jsonOrder)
	assert.Equal(t, `{"id":"x"}`, r.mustShow(s.Frame([]byte(`{"id":"x"}`))))
	for _, body := range []string{``, `{"id":1`, `{"id":1}}`, "\"\xff\""} {
		_, err := r.show(s.Frame([]byte(body)))
		assert.ErrorContains(t, err, "the bytes do not decode with schema 1", body)
	}
}

func TestAFaultyJSONEditIsRefusedWithItsField(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	value := r.Add(registrytest.JSON, jsonOrder).Frame([]byte(`{"id":1}`))
	for edited, want := range map[string]string{
		`{}`:                                       `missing property 'id'`,
		`{"id":"1"}`:                               `field "id": got string, want integer`,
		`{"id":9007199254740994}`:                  `field "id": maximum`,
		`{"id":1e999999999}`:                       `field "id"`,
		`{"id":1,"ntoe":""}`:                       `field "ntoe": the schema has no such field`,
		`{"id":1,"lines":[{"suk":""}]}`:            `field "lines[0].suk": the schema has no such field`,
		`{"id":1,"lines":[{"count":0}]}`:           `field "lines[0].count": minimum`,
		`{"id":1,"lines":[{"count":1e999999999}]}`: `field "lines[0].count"`,
		`{"id":1,"tags":{"0":1}}`:                  `field "tags.0": got number, want string`,
	} {
		_, err := r.edit(value, edited)
		assert.ErrorContains(t, err, want)
	}
	const open = `{"id":1,"lines":[{"sku":"a","count":1}],"tags":{"new":"b"},"extra":{"new":1}}`
	assert.Equal(t, open, r.mustShow(r.mustEdit(value, open)))
}

func TestAJSONReferenceIsFoundByItsName(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	count := r.Add(registrytest.JSON, `{"definitions":{"count":{"type":"integer"}}}`)
	text := r.Add(registrytest.JSON, `{"type":"string"}`)
	for _, c := range []struct{ id, name string }{
		{"", "base/count.json"},
		{"", "../base/count.json"},
		{"", "https://schemas.invalid/count.json"},
		{`"$id":"https://schemas.invalid/shop/order.json",`, "base/count.json"},
	} {
		schema := fmt.Sprintf(`{%s"properties":{"n":{"$ref":"%s#/definitions/count"}}}`, c.id, c.name)
		value := r.Add(registrytest.JSON, schema, text.As("count.json"), count.As(c.name)).Frame(nil)
		assert.Equal(t, `{"n":1}`, r.mustShow(r.mustEdit(value, `{"n":1}`)))
		_, err := r.edit(value, `{"n":"1"}`)
		assert.ErrorContains(t, err, `field "n": got string, want integer`, c.name)
	}
}

func TestAJSONReferenceReadsNoFileAndNoURL(t *testing.T) {
	t.Parallel()
	r, other := newRig(t), newRig(t)
	file := filepath.Join(t.TempDir(), "any.json")
	require.NoError(t, os.WriteFile(file, []byte(`{}`), 0o600))
	for _, keyword := range []string{"$ref", "$schema"} {
		for _, target := range []string{"file://" + filepath.ToSlash(file), filepath.ToSlash(file), other.URL + "/any.json"} {
			value := r.Add(registrytest.JSON, fmt.Sprintf(`{%q:%q}`, keyword, target)).Frame([]byte(`1`))
			assert.Equal(t, `1`, r.mustShow(value))
			_, err := r.edit(value, `2`)
			assert.ErrorContains(t, err, "not among the schema's references", target)
		}
	}
	assert.Zero(t, other.Requests())
}
