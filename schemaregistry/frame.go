package schemaregistry

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace/millrace/dlq"
)

// schemaID names a schema by its GUID or, if that is empty, by its number.
type schemaID struct {
	number int
	guid   string
}

func (id schemaID) String() string {
	if id.guid != "" {
		return "schema " + id.guid
	}
	return "schema " + strconv.Itoa(id.number)
}

// frame is what a serializer wrote to name a schema, in a header or at the start of the key or value.
type frame struct {
	id       schemaID
	afterID  []byte
	inHeader bool
}

// readFrame looks at the headers first, as Confluent's deserializers do.
func readFrame(record *sarama.ConsumerMessage, part dlq.Part) (f frame, found bool, err error) {
	data := part.Of(record)
	if data == nil {
		return frame{}, false, nil
	}
	name := "__value_schema_id"
	if part == dlq.KeyPart {
		name = "__key_schema_id"
	}
	var wire sr.ConfluentHeader
	for _, header := range slices.Backward(record.Headers) {
		if header == nil || string(header.Key) != name {
			continue
		}
		number, guid, rest, err := wire.DecodeIDOrGUID(header.Value)
		if err != nil {
			return frame{}, false, fmt.Errorf("the header %s holds no schema id", name)
		}
		return frame{id: schemaID{number, guid}, afterID: rest, inHeader: true}, true, nil
	}
	// Registries count from 1, in an int32. Most big-endian longs therefore need no request.
	number, rest, err := wire.DecodeID(data)
	found = err == nil && number > 0 && number <= math.MaxInt32
	return frame{id: schemaID{number: number}, afterID: rest}, found, nil
}
