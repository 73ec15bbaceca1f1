package clientconfig_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/clientconfig"
)

// patience is how long a test waits for what must happen.
const patience = time.Minute

// anyBroker is for tests that do not connect.
const anyBroker = "bootstrap.servers=127.0.0.1:1\n"

// env holds variables by their names, less MILLRACE_.
type env map[string]string

func file[T string | []byte](t *testing.T, content T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return filepath.ToSlash(path)
}

// tryLoad fails the test if a secret shows in the result. Every secret in these tests has "s3cr" in it.
func tryLoad(t *testing.T, properties string, variables env) (clientconfig.Client, error) {
	t.Helper()
	options := clientconfig.Options{Getenv: func(name string) string { return variables[strings.TrimPrefix(name, "MILLRACE_")] }}
	if properties != "" {
		options.File = file(t, properties)
	}
	client, err := clientconfig.Load(options)
	assert.NotContains(t, fmt.Sprintf("%v %+v", err, client), "s3cr")
	return client, err
}

// load requires that every property has its effect.
func load(t *testing.T, properties string, variables env) clientconfig.Client {
	t.Helper()
	client, err := tryLoad(t, properties, variables)
	require.NoError(t, err)
	require.Empty(t, client.Warnings)
	return client
}

// refused checks that each file gives an error with its key in it.
func refused(t *testing.T, files map[string]string) {
	t.Helper()
	for want, properties := range files {
		_, err := tryLoad(t, properties, nil)
		assert.ErrorContains(t, err, want)
	}
}

// startBroker returns the line of a properties file that names a new broker, which has the topic "orders".
func startBroker(t *testing.T, options ...kfake.Opt) string {
	t.Helper()
	cluster := kfake.MustCluster(append(options, kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))...)
	t.Cleanup(cluster.Close)
	return "bootstrap.servers=" + cluster.ListenAddrs()[0] + "\n"
}

func newPublisher(client clientconfig.Client) (*millrace.Publisher, error) {
	return millrace.NewPublisher(millrace.PublisherConfig{Brokers: client.Brokers, OverwriteSaramaConfig: client.Sarama}, nil)
}

// publish connects once, and writes a message to "orders".
func publish(t *testing.T, client clientconfig.Client) error {
	t.Helper()
	client.Sarama.Metadata.Retry.Max = 0
	publisher, err := newPublisher(client)
	if err != nil {
		assert.NotContains(t, err.Error(), "s3cr")
		return err
	}
	defer func() { assert.NoError(t, publisher.Close()) }()
	return publisher.Publish("orders", message.NewMessage("1", nil))
}

func await[T any](t *testing.T, what string, events <-chan T) (event T) {
	t.Helper()
	select {
	case event = <-events:
	case <-time.After(patience):
		require.FailNow(t, "timed out waiting until "+what)
	}
	return event
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
