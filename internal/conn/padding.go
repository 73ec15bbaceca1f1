package conn

import "github.com/IBM/sarama"

// Padding limits the size of one producer's requests, for which sarama has only the package variable MaxRequestSize.
// It does so by telling sarama that each record is longer than it is.
//
// sarama starts a new request when the true bytes so far, plus the next record's told size, come within 10 KiB of
// MaxRequestSize. It starts a new batch when they reach Producer.MaxMessageBytes, and fails a record that is told as more.
type Padding struct {
	// extra is added to the size of each record.
	extra int
	// MaxMessageBytes is the value for sarama's setting of that name. No record is told as more, so a record that
	// is larger than a batch gets a batch of its own, from the same producer as the others.
	MaxMessageBytes int
}

// NewPadding keeps batches within batchBytes, and requests within requestBytes.
func NewPadding(batchBytes, requestBytes int) Padding {
	extra := max(0, int(sarama.MaxRequestSize)-10<<10-requestBytes)
	return Padding{extra: extra, MaxMessageBytes: batchBytes + extra}
}

// ValueLength returns what sarama must be told is the length of the record's Value.
func (p Padding) ValueLength(record *sarama.ProducerMessage) int {
	length := 0
	if record.Value != nil {
		length = record.Value.Length()
	}
	return length + min(p.extra, p.MaxMessageBytes-record.ByteSize(2))
}
