package schemaregistry

import (
	"maps"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// checkNames finds a misspelt property, which most JSON schemas would accept as an additional one.
// Where the schemas of an object list its properties and say nothing of others, a name must be
// listed or be among those that the original had.
func checkNames(schemas []*jsonschema.Schema, value any, original map[string]bool) error {
	var all []*jsonschema.Schema
	for _, s := range schemas {
		all = withSubschemas(all, s)
	}
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			if err := checkNames(itemSchemas(all, i), item, original); err != nil {
				return inItem(i, err)
			}
		}
	case map[string]any:
		lists := slices.ContainsFunc(all, func(s *jsonschema.Schema) bool { return len(s.Properties) > 0 })
		for _, name := range sortedNames(value) {
			inner, allowed := propertySchemas(all, name)
			if lists && !allowed && !original[name] {
				return inField(name, errUnknown)
			}
			if err := checkNames(inner, value[name], original); err != nil {
				return inField(name, err)
			}
		}
	}
	return nil
}

// withSubschemas adds s to all, with every schema that may apply to the same value.
func withSubschemas(all []*jsonschema.Schema, s *jsonschema.Schema) []*jsonschema.Schema {
	if s == nil || slices.Contains(all, s) {
		return all
	}
	all = append(all, s)
	subschemas := slices.Concat([]*jsonschema.Schema{s.Ref, s.RecursiveRef, s.If, s.Then, s.Else},
		s.AllOf, s.AnyOf, s.OneOf, slices.Collect(maps.Values(s.DependentSchemas)))
	if s.DynamicRef != nil {
		subschemas = append(subschemas, s.DynamicRef.Ref)
	}
	for _, dependency := range s.Dependencies {
		subschema, _ := dependency.(*jsonschema.Schema)
		subschemas = append(subschemas, subschema)
	}
	for _, subschema := range subschemas {
		all = withSubschemas(all, subschema)
	}
	return all
}

func itemSchemas(arrays []*jsonschema.Schema, index int) []*jsonschema.Schema {
	var found []*jsonschema.Schema
	for _, s := range arrays {
		every, _ := s.Items.(*jsonschema.Schema)
		tuple, _ := s.Items.([]*jsonschema.Schema)
		if tuple = slices.Concat(tuple, s.PrefixItems); index < len(tuple) {
			found = append(found, tuple[index])
		} else {
			found = append(found, every, s.Items2020)
		}
	}
	return found
}

// propertySchemas returns the schemas of a property, and whether any of the objects' schemas provides for it.
func propertySchemas(objects []*jsonschema.Schema, name string) (found []*jsonschema.Schema, allowed bool) {
	for _, s := range objects {
		before := len(found)
		if listed, ok := s.Properties[name]; ok {
			found = append(found, listed)
		}
		for pattern, matched := range s.PatternProperties {
			if pattern.MatchString(name) {
				found = append(found, matched)
			}
		}
		if additional, ok := s.AdditionalProperties.(*jsonschema.Schema); ok && len(found) == before {
			found = append(found, additional)
		}
		allowed = allowed || s.AdditionalProperties == true || s.UnevaluatedProperties != nil || slices.Contains(s.Required, name)
	}
	return found, allowed || len(found) > 0
}

// namesIn adds the names of every object in value to names, and returns that.
func namesIn(value any, names map[string]bool) map[string]bool {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			namesIn(item, names)
		}
	case map[string]any:
		for name, member := range value {
			names[name] = true
			namesIn(member, names)
		}
	}
	return names
}
