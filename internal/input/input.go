// Package input reads what people hand to the command or to a service.
package input

import (
	"fmt"
	"io"
	"net"
	"strings"
)

// ReadAtMost returns all that a reader holds, or an error as soon as that is more than limit.
func ReadAtMost(from io.Reader, name string, limit int) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(from, int64(limit)+1))
	if len(content) > limit {
		return nil, fmt.Errorf("%s is larger than %d MiB", name, limit>>20)
	}
	return content, err
}

// Brokers cleans a list as people type it. Like Kafka's clients, it ignores a prefix such as "PLAINTEXT://".
// An error begins with name, which says where the list is from.
func Brokers(name string, list ...string) (brokers []string, err error) {
	for broker := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(list, ","), ",", " ")) {
		if strings.ContainsAny(broker, "@=") { // The address may hold a secret, so it is not quoted.
			return nil, fmt.Errorf("%s takes host:port, with no user or password", name)
		}
		if strings.ContainsAny(broker, `"'`) {
			return nil, fmt.Errorf("%s takes host:port, with no quotes", name)
		}
		if _, address, ok := strings.Cut(broker, "://"); ok {
			broker = strings.TrimSuffix(address, "/")
		}
		if _, _, err := net.SplitHostPort(broker); err != nil {
			return nil, fmt.Errorf("%s takes host:port: %w", name, err)
		}
		brokers = append(brokers, broker)
	}
	return brokers, nil
}
