package schemaregistry

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace/millrace/internal/text"
)

// edit is one JSON value that a person wrote.
type edit struct {
	text  []byte // The text is compact UTF-8.
	value any    // The value holds its numbers as json.Number, so that no digit is lost.
}

func readEdit(file []byte) (edit, error) {
	file, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err != nil {
		return edit{}, err
	}
	if err := checkJSON(file); err != nil {
		return edit{}, err
	}
	decoder := json.NewDecoder(bytes.NewReader(file))
	decoder.UseNumber()
	value, err := readValue(decoder)
	return edit{compact(file), value}, err
}

// checkJSON returns an error unless data is exactly one JSON value, in UTF-8.
func checkJSON(data []byte) error {
	if !utf8.Valid(data) {
		return errors.New("the text is not UTF-8")
	}
	if json.Valid(data) {
		return nil
	}
	err := json.Unmarshal(data, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n"))
		return fmt.Errorf("line %d: %w", line, err)
	}
	return err
}

// readValue refuses a name that an object has twice, where Decode would silently keep the last.
func readValue(decoder *json.Decoder) (any, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	switch token {
	case json.Delim('['):
		return readArray(decoder)
	case json.Delim('{'):
		return readObject(decoder)
	}
	if number, ok := token.(json.Number); ok {
		// Package jsonschema panics on a number that package big cannot hold.
		if _, ok := new(big.Rat).SetString(string(number)); !ok {
			return nil, wrongValue("a number with a smaller exponent", number)
		}
	}
	return token, nil
}

func readArray(decoder *json.Decoder) ([]any, error) {
	items := []any{}
	for decoder.More() {
		item, err := readValue(decoder)
		if err != nil {
			return nil, inItem(len(items), err)
		}
		items = append(items, item)
	}
	_, err := decoder.Token()
	return items, err
}

func readObject(decoder *json.Decoder) (map[string]any, error) {
	members := map[string]any{}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		name, _ := token.(string)
		if _, repeated := members[name]; repeated {
			return nil, inField(name, errRepeated)
		}
		if members[name], err = readValue(decoder); err != nil {
			return nil, inField(name, err)
		}
	}
	_, err := decoder.Token()
	return members, err
}

// sortedNames gives objects an order, so that output and errors are the same each time.
func sortedNames(members map[string]any) []string {
	return slices.Sorted(maps.Keys(members))
}

var (
	errRepeated = errors.New("it is given twice")
	errMissing  = errors.New("it is missing")
	errUnknown  = errors.New("the schema has no such field")
)

// wrongValue says what an edit should have had in place of value.
func wrongValue(want string, value any) error {
	var got string
	switch value := value.(type) {
	case nil:
		got = "null"
	case map[string]any:
		got = "an object"
	case []any:
		got = "an array"
	case string:
		got = strconv.Quote(text.Cut(value, 60))
	default:
		got = text.Cut(fmt.Sprint(value), 60)
	}
	return fmt.Errorf("expected %s, but got %s", want, got)
}

// fieldError is a fault at a path such as lines[2].price.
type fieldError struct {
	path string // The path begins with a dot or a bracket.
	err  error
}

func (e *fieldError) Error() string {
	path := e.path
	if path[0] == '.' {
		path = path[1:]
	}
	return fmt.Sprintf("field %q: %v", text.Cut(path, 200), e.err)
}

func inField(name string, err error) error { return inStep("."+name, err) }
func inItem(index int, err error) error    { return inStep("["+strconv.Itoa(index)+"]", err) }

func inStep(step string, err error) error {
	if inner, ok := errors.AsType[*fieldError](err); ok {
		return &fieldError{step + inner.path, inner.err}
	}
	return &fieldError{step, err}
}
