package millrace

import "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

// UUIDHeaderKey is the record header that holds a message's UUID.
const UUIDHeaderKey = kafka.UUIDHeaderKey

// These are watermill-kafka's own types, so both libraries read and write the
// same records and take the same values.
type (
	// Marshaler turns a message into a record.
	Marshaler = kafka.Marshaler
	// Unmarshaler turns a record into a message. It is called concurrently, and again for each redelivery.
	Unmarshaler = kafka.Unmarshaler
	// MarshalerUnmarshaler does both.
	MarshalerUnmarshaler = kafka.MarshalerUnmarshaler
	// DefaultMarshaler maps the payload to the value, and the UUID and metadata to headers. It sets no key.
	DefaultMarshaler = kafka.DefaultMarshaler
	// GeneratePartitionKey gives the record key of a message.
	GeneratePartitionKey = kafka.GeneratePartitionKey
	// SaramaTracer wraps sarama's consumers and producer in order to trace records.
	SaramaTracer = kafka.SaramaTracer
	// OTELSaramaTracer is watermill-kafka's SaramaTracer for OpenTelemetry. OTELEnabled does more, without it.
	OTELSaramaTracer = kafka.OTELSaramaTracer
	// PartitionOffset maps partitions to offsets.
	PartitionOffset = kafka.PartitionOffset
)

// NewWithPartitioningMarshaler returns a DefaultMarshaler that also sets the record key.
func NewWithPartitioningMarshaler(generatePartitionKey GeneratePartitionKey) MarshalerUnmarshaler {
	return kafka.NewWithPartitioningMarshaler(generatePartitionKey)
}

// NewOTELSaramaTracer returns an OTELSaramaTracer.
func NewOTELSaramaTracer() SaramaTracer { return kafka.NewOTELSaramaTracer() }
