package clientconfig

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// settings are the environment and a file's properties, for one Load.
type settings struct {
	getenv    func(string) string
	file      map[string]string // holds the properties that are not yet used
	providers map[string]provider

	err      error // is about the first value that could not be read, and was taken as empty
	warnings []string
}

// setting is a value, with the variable or the property that it is from.
type setting struct{ name, value string }

var plainWord = regexp.MustCompile(`^[\w.$-]*$`)

// quoted is for errors. A value of more than a word may have run into a secret, and is left out.
func (s setting) quoted() string {
	if !plainWord.MatchString(s.value) {
		return s.name + ", whose value has quotes, a comment or other text in it,"
	}
	return fmt.Sprintf("%s %q", s.name, s.value)
}

// find returns the first of the variables and properties that has a value. All the properties then count as used.
func (s *settings) find(names ...string) (found setting) {
	for _, name := range names {
		if found.value == "" {
			found = setting{name, s.read(name)}
		}
		delete(s.file, name)
	}
	return found
}

// take is find for a caller that needs only the value.
func (s *settings) take(names ...string) string { return s.find(names...).value }

func (s *settings) anySet(variables ...string) bool {
	return slices.ContainsFunc(variables, func(name string) bool { return s.getenv(name) != "" })
}

var swallowedProperty = regexp.MustCompile(`(?:sasl|ssl|security|basic|bearer|schema)\.[a-z.]+\s*=`)

// read trims a property's value, as Kafka does.
func (s *settings) read(name string) string {
	if strings.HasPrefix(name, "MILLRACE_") {
		return s.getenv(name)
	}
	value := s.file[name]
	if name != jaasProperty && swallowedProperty.MatchString(value) { // Later errors would quote the other property's secret.
		s.err = cmp.Or(s.err, fmt.Errorf(`%s has another property in its value; put each on a line of its own, which does not end in \`, name))
		return ""
	}
	value, err := s.expand(name, value)
	s.err = cmp.Or(s.err, err)
	return strings.TrimSpace(value)
}

var propertyName = regexp.MustCompile(`^[a-z]+(\.[a-z0-9_]+)*$`)

// unused names what is left. A broken line may begin with part of a secret, so only what looks like a property is quoted.
func (s *settings) unused() (warnings []string) {
	for _, name := range slices.Sorted(maps.Keys(s.file)) {
		if !propertyName.MatchString(name) || s.file[name] == "" && !strings.Contains(name, ".") {
			warnings = append(warnings, "a line that is not name=value is ignored; does the one before it lack a \\?")
		} else {
			warnings = append(warnings, name+" is ignored: it is not supported, or security.protocol does not use it")
		}
	}
	return warnings
}
