package schemaregistry

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/twmb/avro/atype"
)

// show appends the JSON of a value that package avro has decoded with tagged unions. The method read is its inverse.
func (t *avroType) show(out []byte, value any) ([]byte, error) {
	if t.logical != nil {
		return t.logical.show(out, value)
	}
	switch value := value.(type) {
	case nil:
		return append(out, "null"...), nil
	case bool:
		return strconv.AppendBool(out, value), nil
	case int32:
		return strconv.AppendInt(out, int64(value), 10), nil
	case int64:
		return strconv.AppendInt(out, value, 10), nil
	case float32:
		return appendFloat(out, float64(value), 32), nil
	case float64:
		return appendFloat(out, value, 64), nil
	case string:
		return showText(out, value)
	case []byte:
		return append(base64.StdEncoding.AppendEncode(append(out, '"'), value), '"'), nil
	case []any:
		return t.showArray(out, value)
	case map[string]any:
		switch t.kind {
		case atype.Record:
			return t.showRecord(out, value)
		case atype.Map:
			return t.showMap(out, value)
		case avroUnion:
			return t.showUnion(out, value)
		}
	}
	return nil, fmt.Errorf("a %s was decoded as %T", t.kind, value)
}

func showText(out []byte, text string) ([]byte, error) {
	if !utf8.ValidString(text) {
		return nil, errors.New("the text is not UTF-8")
	}
	return appendString(out, text), nil
}

func (t *avroType) showArray(out []byte, items []any) (_ []byte, err error) {
	out = append(out, '[')
	for i, item := range items {
		if i > 0 {
			out = append(out, ',')
		}
		if out, err = t.element.show(out, item); err != nil {
			return nil, inItem(i, err)
		}
	}
	return append(out, ']'), nil
}

func (t *avroType) showRecord(out []byte, members map[string]any) (_ []byte, err error) {
	out = append(out, '{')
	for i, field := range t.fields {
		if i > 0 {
			out = append(out, ',')
		}
		if out, err = field.showMember(out, field.name, members[field.name]); err != nil {
			return nil, err
		}
	}
	return append(out, '}'), nil
}

func (t *avroType) showMap(out []byte, members map[string]any) (_ []byte, err error) {
	out = append(out, '{')
	for i, name := range sortedNames(members) {
		if i > 0 {
			out = append(out, ',')
		}
		if out, err = t.element.showMember(out, name, members[name]); err != nil {
			return nil, err
		}
	}
	return append(out, '}'), nil
}

// showUnion names the branch only if there is a choice besides null.
func (t *avroType) showUnion(out []byte, tagged map[string]any) ([]byte, error) {
	for _, branch := range t.branches {
		value, ok := tagged[branch.name]
		if !ok {
			continue
		}
		if len(t.branches) == 1 {
			return branch.show(out, value)
		}
		out, err := branch.showMember(append(out, '{'), branch.name, value)
		return append(out, '}'), err
	}
	return nil, fmt.Errorf("the union has no branch %q", sortedNames(tagged))
}

func (t *avroType) showMember(out []byte, name string, value any) ([]byte, error) {
	out, err := showText(out, name)
	if err == nil {
		out, err = t.show(append(out, ':'), value)
	}
	if err != nil {
		return nil, inField(name, err)
	}
	return out, nil
}

// appendFloat writes the fewest digits that give f back. JSON has no numbers for NaN and the infinities, so they are strings.
func appendFloat(out []byte, f float64, bits int) []byte {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return append(out, `"NaN"`...)
	case math.IsInf(f, 1):
		return append(out, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(out, `"-Infinity"`...)
	case size != 0 && (size < 1e-6 || size >= 1e21):
		return strconv.AppendFloat(out, f, 'e', -1, bits)
	}
	return strconv.AppendFloat(out, f, 'f', -1, bits)
}
