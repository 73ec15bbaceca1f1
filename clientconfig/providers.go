package clientconfig

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// provider is an entry of config.providers, which fills in references such as ${file:/etc/secrets.properties:password}.
type provider struct {
	class        string
	allowedPaths string // is a comma-separated list; empty allows all
	allowedNames string // is a pattern for variables; empty allows all
}

// takeProviders removes the providers' properties from file, and returns the providers by name.
func takeProviders(file map[string]string) map[string]provider {
	take := func(name string) string {
		defer delete(file, name)
		return strings.TrimSpace(file[name])
	}
	providers := map[string]provider{}
	for _, name := range splitList(take("config.providers")) {
		prefix := "config.providers." + name
		providers[name] = provider{take(prefix + ".class"), take(prefix + ".param.allowed.paths"), take(prefix + ".param.allowlist.pattern")}
	}
	return providers
}

// splitList returns the elements of a comma-separated list, without the empty ones.
func splitList(list string) (elements []string) {
	for element := range strings.SplitSeq(list, ",") {
		if element = strings.TrimSpace(element); element != "" {
			elements = append(elements, element)
		}
	}
	return elements
}

// reference matches ${provider:key} and ${provider:path:key}. A path may have a drive's colon in it.
var reference = regexp.MustCompile(`\$\{([^}:]*):(?:([^}]*):)?([^}:]*)\}`)

// expand fills in the references in a property's value. Java leaves one that it cannot resolve
// in place, and the broker then refuses the login; here that is an error.
func (s *settings) expand(property, value string) (expanded string, failure error) {
	expanded = reference.ReplaceAllStringFunc(value, func(text string) string {
		parts := reference.FindStringSubmatch(text)
		name, path, key := parts[1], parts[2], parts[3]
		provider, listed := s.providers[name]
		if !listed { // The text may be part of a password.
			if slices.Contains([]string{"env", "file", "dir"}, name) {
				s.warnings = append(s.warnings, fmt.Sprintf("${%s:...} in %s is taken as it is, since config.providers does not list %[1]s", name, property))
			}
			return text
		}
		resolved, err := provider.resolve(path, key, s.getenv)
		if err != nil {
			failure = cmp.Or(failure, fmt.Errorf("cannot resolve %s in %s: %w", text, property, err))
		}
		return resolved
	})
	return expanded, failure
}

func (p provider) resolve(path, key string, getenv func(string) string) (string, error) {
	switch p.class[strings.LastIndex(p.class, ".")+1:] {
	case "EnvVarConfigProvider":
		return p.fromEnvironment(path, key, getenv)
	case "FileConfigProvider":
		return p.fromProperties(path, key)
	case "DirectoryConfigProvider":
		return p.fromDirectory(path, key)
	}
	return "", fmt.Errorf("in config.providers, its %s is not supported; Kafka's EnvVarConfigProvider, FileConfigProvider and DirectoryConfigProvider are",
		setting{"class", p.class}.quoted())
}

func (p provider) fromEnvironment(path, name string, getenv func(string) string) (string, error) {
	allowed, err := regexp.MatchString("^(?:"+cmp.Or(p.allowedNames, ".*")+")$", name)
	switch value := getenv(name); {
	case err != nil:
		return "", fmt.Errorf("the provider's allowlist.pattern: %w", err)
	case path != "":
		return "", errors.New("the provider takes only a variable's name")
	case !allowed:
		return "", errors.New("the provider's allowlist.pattern does not allow the variable")
	case value == "":
		return "", errors.New("the variable is not set")
	default:
		return value, nil
	}
}

func (p provider) fromProperties(path, key string) (string, error) {
	if err := p.allow(path); err != nil {
		return "", err
	}
	file, err := readProperties(path)
	if err != nil {
		return "", err
	}
	value, ok := file[key]
	if !ok {
		return "", errors.New("the file has no such property")
	}
	return value, nil
}

// fromDirectory drops the line break that editors and echo put at the end of a file.
func (p provider) fromDirectory(directory, name string) (string, error) {
	path := filepath.Join(directory, name)
	if err := p.allow(path); err != nil {
		return "", err
	}
	content, err := readFile(path)
	return strings.TrimRight(string(withoutBOM(content)), "\r\n"), err
}

func (p provider) allow(path string) error {
	holds := func(allowed string) bool {
		relative, err := filepath.Rel(allowed, path)
		return err == nil && filepath.IsLocal(relative)
	}
	if p.allowedPaths != "" && !slices.ContainsFunc(splitList(p.allowedPaths), holds) {
		return errors.New("the provider's allowed.paths does not allow the file")
	}
	return nil
}
