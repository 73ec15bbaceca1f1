package millrace

import (
	"fmt"
	"strings"
)

// ConsumerModel decides which messages of a subscription may be in flight together.
type ConsumerModel int

const (
	// Default has one message in flight per subscription, and keeps partition
	// order. While a nacked message waits, other partitions take turns.
	Default ConsumerModel = iota

	// Batch sends a batch of messages without waiting for acks, each partition's
	// in order, and then waits for them all. After a nack, that message and all
	// after it in its partition come again, acked or not.
	//
	// A Router runs each message in a goroutine of its own, so it handles a batch in no order.
	Batch

	// PartitionConcurrent has one message in flight per partition, and keeps
	// partition order. This is what watermill-kafka does.
	PartitionConcurrent

	// KeyConcurrent has up to MaxInFlight messages in flight, but never two of one
	// key in a partition, and keeps each key's order. Records with a nil or empty
	// key count as one key. A nacked message holds up only its key, and no slot.
	//
	// A batch handler gets up to MaxInFlight calls at once instead. A call may
	// hold many messages of a key, in order, and no key is in two calls.
	KeyConcurrent

	// Unordered has up to MaxInFlight messages in flight, in any order; or that many calls of a batch handler.
	Unordered
)

var modelNames = [...]string{
	Default:             "default",
	Batch:               "batch",
	PartitionConcurrent: "partition-concurrent",
	KeyConcurrent:       "key-concurrent",
	Unordered:           "unordered",
}

// finishesUnordered reports whether the model finishes a partition's records in any order.
func (m ConsumerModel) finishesUnordered() bool { return m == KeyConcurrent || m == Unordered }

// formsBatches reports whether the model can serve a batch handler.
func (m ConsumerModel) formsBatches() bool { return m == Batch || m.finishesUnordered() }

func (m ConsumerModel) validate() error {
	if m < 0 || int(m) >= len(modelNames) {
		return unknownModel(int(m))
	}
	return nil
}

func unknownModel[T int | string](model T) error {
	return fmt.Errorf("unknown consumer model %#v: choose one of %s", model, strings.Join(modelNames[:], ", "))
}

// String returns the model's name, such as "partition-concurrent".
func (m ConsumerModel) String() string {
	if m.validate() != nil {
		return fmt.Sprintf("ConsumerModel(%d)", int(m))
	}
	return modelNames[m]
}

// MarshalText returns the model's name.
func (m ConsumerModel) MarshalText() ([]byte, error) {
	if err := m.validate(); err != nil {
		return nil, err
	}
	return []byte(modelNames[m]), nil
}

// UnmarshalText reads a model's name. It ignores case, spaces, hyphens and
// underscores, so "PartitionConcurrent" works too.
func (m *ConsumerModel) UnmarshalText(text []byte) error {
	separators := strings.NewReplacer("-", "", "_", "", " ", "")
	given := separators.Replace(strings.TrimSpace(string(text)))
	for model, name := range modelNames {
		if strings.EqualFold(given, separators.Replace(name)) {
			*m = ConsumerModel(model)
			return nil
		}
	}
	return unknownModel(string(text))
}
