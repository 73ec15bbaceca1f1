package schemaregistry

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/millrace/millrace/internal/text"
)

// jsonSchema checks only edits. A value that breaks its schema is still shown, since that may be why it was parked.
type jsonSchema struct {
	compiled func() (*jsonschema.Schema, error)
}

func newJSONSchema(s source) *jsonSchema {
	return &jsonSchema{sync.OnceValues(func() (*jsonschema.Schema, error) {
		const location = "registry:///(schema)"
		root, err := jsonschema.UnmarshalJSON(strings.NewReader(s.text))
		if err != nil {
			return nil, err
		}
		compiler := jsonschema.NewCompiler()
		compiler.DefaultDraft(jsonschema.Draft7) // Confluent's registry has this default.
		compiler.UseLoader(referenceLoader(s.references))
		if err := compiler.AddResource(location, root); err != nil {
			return nil, err
		}
		return compiler.Compile(location)
	})}
}

// referenceLoader serves a $ref from the schema's references, and never from the disk or the network.
type referenceLoader []reference

// Load takes the reference with the longest name that the URL ends in, since a relative name has been resolved against an $id.
func (l referenceLoader) Load(location string) (any, error) {
	if unescaped, err := url.PathUnescape(location); err == nil {
		location = unescaped
	}
	var best reference
	for _, ref := range l {
		name := strings.TrimLeft(strings.TrimSuffix(ref.name, "#"), "./")
		if (location == name || strings.HasSuffix(location, "/"+name)) && len(name) > len(best.name) {
			best = reference{name, ref.text}
		}
	}
	if best.name == "" {
		return nil, errors.New("it is not among the schema's references")
	}
	return jsonschema.UnmarshalJSON(strings.NewReader(best.text))
}

func (s *jsonSchema) choose(afterID []byte) (format, []byte, error) { return s, afterID, nil }

func (s *jsonSchema) toJSON(body []byte) ([]byte, error) {
	if err := checkJSON(body); err != nil {
		return nil, err
	}
	return compact(body), nil
}

func (s *jsonSchema) fromJSON(e edit, original []byte) ([]byte, error) {
	compiled, err := s.compiled()
	if err != nil {
		return nil, fmt.Errorf("it does not compile: %w", err)
	}
	// A damaged original has no names to allow.
	before, _ := jsonschema.UnmarshalJSON(bytes.NewReader(original))
	if err := checkNames([]*jsonschema.Schema{compiled}, e.value, namesIn(before, map[string]bool{})); err != nil {
		return nil, err
	}
	err = compiled.Validate(e.value)
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		faults := describeFaults(invalid, e.value)
		slices.Sort(faults)
		return nil, errors.New(text.Cut(strings.Join(slices.Compact(faults), "; "), 1000))
	}
	return e.text, err
}

// describeFaults returns the innermost causes of a failed validation of value.
func describeFaults(invalid *jsonschema.ValidationError, value any) []string {
	if len(invalid.Causes) == 0 {
		fault := errors.New(invalid.ErrorKind.LocalizedString(message.NewPrinter(language.English)))
		return []string{locate(fault, value, invalid.InstanceLocation).Error()}
	}
	var faults []string
	for _, cause := range invalid.Causes {
		faults = append(faults, describeFaults(cause, value)...)
	}
	return faults
}

// locate puts a fault at a path in value. Only the value tells whether a step is an index or a name.
func locate(fault error, value any, path []string) error {
	if len(path) == 0 {
		return fault
	}
	items, _ := value.([]any)
	if i, err := strconv.Atoi(path[0]); err == nil && i >= 0 && i < len(items) {
		return inItem(i, locate(fault, items[i], path[1:]))
	}
	members, _ := value.(map[string]any)
	return inField(path[0], locate(fault, members[path[0]], path[1:]))
}
