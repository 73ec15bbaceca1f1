package schemaregistry

import (
	"flag"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/registrytest"
)

func TestMain(m *testing.M) {
	// Each run checks the same cases. With -rapid.seed=0 it draws new ones.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// rig is a Codec with a registry of its own.
type rig struct {
	*registrytest.Registry
	tb    testing.TB
	codec *Codec
}

func newRig(tb testing.TB) rig {
	tb.Helper()
	registry := registrytest.Start()
	tb.Cleanup(registry.Close)
	codec, err := New(Config{URL: registry.URL})
	require.NoError(tb, err)
	return rig{registry, tb, codec}
}

func withValue(value []byte) *sarama.ConsumerMessage {
	return &sarama.ConsumerMessage{Topic: "orders", Value: value}
}

func (r rig) show(value []byte) (string, error) {
	text, err := r.codec.ToJSON(r.tb.Context(), withValue(value), dlq.ValuePart)
	return string(text), err
}

func (r rig) edit(value []byte, edited string) ([]byte, error) {
	return r.codec.FromJSON(r.tb.Context(), withValue(value), dlq.ValuePart, []byte(edited))
}

func (r rig) mustShow(value []byte) string {
	r.tb.Helper()
	text, err := r.show(value)
	require.NoError(r.tb, err)
	return text
}

func (r rig) mustEdit(value []byte, edited string) []byte {
	r.tb.Helper()
	encoded, err := r.edit(value, edited)
	require.NoError(r.tb, err)
	return encoded
}
