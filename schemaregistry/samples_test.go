package schemaregistry

import (
	"encoding/json"
	"net/http"
	"os"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/registrytest"
)

// The samples' bytes and headers are from the serializers of Python's confluent-kafka 2.16.2.
func TestBytesFromConfluentsSerializersAreShownAndEncodedAgain(t *testing.T) {
	t.Parallel()
	var samples []struct {
		Name, Schema, JSON string
		Type               registrytest.Type
		Key                bool
		Bytes              []byte
		Headers            map[string][]byte
	}
	file, err := os.ReadFile("testdata/confluent-python.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(file, &samples))
	require.NotEmpty(t, samples)
	for _, sample := range samples {
		t.Run(sample.Name, func(t *testing.T) {
			r := newRig(t)
			r.Override(func(w http.ResponseWriter, _ *http.Request) {
				assert.NoError(t, json.NewEncoder(w).Encode(registrytest.Schema{Type: sample.Type, Text: sample.Schema}))
			})
			record, part := withValue(sample.Bytes), dlq.ValuePart
			if sample.Key {
				record, part = &sarama.ConsumerMessage{Key: sample.Bytes}, dlq.KeyPart
			}
			for name, value := range sample.Headers {
				record.Headers = append(record.Headers, &sarama.RecordHeader{Key: []byte(name), Value: value})
			}

			text, err := r.codec.ToJSON(t.Context(), record, part)
			require.NoError(t, err)
			assert.Equal(t, sample.JSON, string(text))

			encoded, err := r.codec.FromJSON(t.Context(), record, part, text)
			require.NoError(t, err)
			if sample.Type == registrytest.JSON {
				assert.Equal(t, sample.Bytes[:5], encoded[:5])
				assert.JSONEq(t, string(sample.Bytes[5:]), string(encoded[5:]))
			} else {
				assert.Equal(t, sample.Bytes, encoded)
			}
		})
	}
}
