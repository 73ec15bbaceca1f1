package dlq

import (
	"context"

	"github.com/IBM/sarama"
)

// Part is a record's key or its value.
type Part int

// The parts of a record.
const (
	ValuePart Part = iota
	KeyPart
)

// Of returns that part of a record.
func (p Part) Of(record *sarama.ConsumerMessage) []byte {
	if p == KeyPart {
		return record.Key
	}
	return record.Value
}

// Codec turns binary keys and values into JSON that a person can read, and back. Package
// schemaregistry has one for Avro, Protobuf and JSON Schema. It must be safe for concurrent use.
type Codec interface {
	// ToJSON returns a part of a record as compact JSON. For bytes that are not of its
	// format it returns nil and no error. It must neither change nor keep the record.
	ToJSON(ctx context.Context, record *sarama.ConsumerMessage, part Part) ([]byte, error)

	// FromJSON checks edited JSON against the schema of that part of the record, and returns the bytes to put in its place.
	FromJSON(ctx context.Context, record *sarama.ConsumerMessage, part Part, edited []byte) ([]byte, error)
}
