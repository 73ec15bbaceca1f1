package schemaregistry

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/avro/atype"
)

// read checks a value of an edit, and returns it as package avro encodes it, with tagged unions.
// It converts nothing and fills in no default, since either would hide a slip.
func (t *avroType) read(value any) (any, error) {
	if t.logical != nil {
		return t.logical.read(value)
	}
	switch t.kind {
	case atype.Null:
		if value != nil {
			return nil, wrongValue("null", value)
		}
		return nil, nil
	case atype.Boolean:
		return as[bool](value, "true or false")
	case atype.Int:
		return readInteger(value, 32)
	case atype.Long:
		return readInteger(value, 64)
	case atype.Float:
		f, err := readFloat(value, 32)
		return float32(f), err
	case atype.Double:
		return readFloat(value, 64)
	case atype.String:
		return as[string](value, "a string")
	case atype.Enum:
		if symbol, ok := value.(string); ok && slices.Contains(t.symbols, symbol) {
			return symbol, nil
		}
		return nil, wrongValue("one of "+strings.Join(t.symbols, ", "), value)
	case atype.Bytes:
		return readBase64(value)
	case atype.Fixed:
		data, err := readBase64(value)
		if err != nil || len(data) != t.size {
			return nil, wrongValue(fmt.Sprintf("%d bytes in base64", t.size), value)
		}
		return data, nil
	case atype.Array:
		return t.readArray(value)
	case atype.Map:
		return t.readMap(value)
	case atype.Record:
		return t.readRecord(value)
	default:
		return t.readUnion(value)
	}
}

func as[T any](value any, want string) (T, error) {
	typed, ok := value.(T)
	if !ok {
		return typed, wrongValue(want, value)
	}
	return typed, nil
}

func readInteger(value any, bits int) (int64, error) {
	number, _ := value.(json.Number)
	n, err := strconv.ParseInt(string(number), 10, bits)
	if err != nil {
		return 0, wrongValue(fmt.Sprintf("an integer of at most %d bits", bits), value)
	}
	return n, nil
}

func readFloat(value any, bits int) (float64, error) {
	switch value {
	case "NaN":
		return math.NaN(), nil
	case "Infinity":
		return math.Inf(1), nil
	case "-Infinity":
		return math.Inf(-1), nil
	}
	number, _ := value.(json.Number)
	f, err := strconv.ParseFloat(string(number), bits)
	if err != nil {
		return 0, wrongValue(fmt.Sprintf("a number that fits a %d-bit float", bits), value)
	}
	return f, nil
}

func readBase64(value any) ([]byte, error) {
	text, ok := value.(string)
	data, err := base64.StdEncoding.DecodeString(text)
	if !ok || err != nil {
		return nil, wrongValue("bytes in base64", value)
	}
	return data, nil
}

func (t *avroType) readArray(value any) (any, error) {
	items, err := as[[]any](value, "an array")
	if err != nil {
		return nil, err
	}
	result := make([]any, len(items))
	for i, item := range items {
		if result[i], err = t.element.read(item); err != nil {
			return nil, inItem(i, err)
		}
	}
	return result, nil
}

func (t *avroType) readMap(value any) (any, error) {
	members, err := as[map[string]any](value, "an object")
	if err != nil {
		return nil, err
	}
	result := make(map[string]any, len(members))
	for _, name := range sortedNames(members) {
		if result[name], err = t.element.read(members[name]); err != nil {
			return nil, inField(name, err)
		}
	}
	return result, nil
}

func (t *avroType) readRecord(value any) (any, error) {
	members, err := as[map[string]any](value, "an object")
	if err != nil {
		return nil, err
	}
	for _, name := range sortedNames(members) {
		if !slices.ContainsFunc(t.fields, func(f avroField) bool { return f.name == name }) {
			return nil, inField(name, errUnknown)
		}
	}
	result := make(map[string]any, len(members))
	for _, field := range t.fields {
		member, ok := members[field.name]
		if !ok {
			return nil, inField(field.name, errMissing)
		}
		if result[field.name], err = field.read(member); err != nil {
			return nil, inField(field.name, err)
		}
	}
	return result, nil
}

func (t *avroType) readUnion(value any) (any, error) {
	if value == nil && t.nullable {
		return nil, nil
	}
	if len(t.branches) == 1 {
		result, err := t.branches[0].read(value)
		return map[string]any{t.branches[0].name: result}, err
	}
	tagged, _ := value.(map[string]any)
	var forms []string
	for _, branch := range t.branches {
		if member, ok := tagged[branch.name]; ok && len(tagged) == 1 {
			result, err := branch.read(member)
			if err != nil {
				return nil, inField(branch.name, err)
			}
			return map[string]any{branch.name: result}, nil
		}
		forms = append(forms, fmt.Sprintf("{%q:…}", branch.name))
	}
	if t.nullable {
		forms = append(forms, "null")
	}
	return nil, wrongValue(strings.Join(forms, " or "), value)
}
