package fetch

import (
	"encoding/binary"
	"slices"

	"github.com/IBM/sarama"
)

const (
	// A run ends at either of these. It stays in memory while any of its records does.
	runBytes, runRecords = 16 << 10, 64
	// LargeRecord is the size above which a record has a run to itself.
	LargeRecord = runBytes / 8

	isNil = ^uint32(0) // in place of a length
)

// Run is some records of one partition, in one allocation that has no pointers. So a
// full buffer costs the garbage collector nothing, and pins no fetch response that is not a Loan.
//
// Each record is its offset, timestamp and number of headers; then its key, headers and value, each after its length.
type Run struct {
	packed           []byte
	lent             []byte // is the value of the only record, if that is still in its response
	Records, Headers int
	Bytes            int // Bytes counts keys, values and headers.
	LastOffset       int64
}

// Packer makes runs. It keeps its scratch space from one use to the next. The zero value is ready to use.
type Packer struct {
	// Loan is the response that the records are from, or nil if all must be copied.
	Loan *Loan

	borrowed bool // says that one of runs has a lent value
	runs     []Run
	open     Run // its bytes are the scratch space
}

// Add is a Visitor.
func (p *Packer) Add(offset, millis int64, record *sarama.Record) {
	size := sizeOf(record)
	if size > LargeRecord || p.open.Records == runRecords || len(p.open.packed)+size > runBytes {
		p.seal(nil)
	}

	b := binary.LittleEndian.AppendUint64(p.open.packed, uint64(offset))
	b = binary.LittleEndian.AppendUint64(b, uint64(millis))
	b = binary.LittleEndian.AppendUint32(b, uint32(len(record.Headers)))
	b = appendField(b, record.Key)
	for _, header := range record.Headers {
		b = appendField(appendField(b, header.Key), header.Value)
	}
	p.open.LastOffset = offset
	p.open.Records++
	p.open.Headers += len(record.Headers)
	p.open.Bytes += size
	switch {
	case p.Loan != nil && len(record.Value) >= lentValue:
		p.open.packed, p.open.lent, p.borrowed = appendLength(b, nil), slices.Clip(record.Value), true
		p.seal(nil)
	case size > LargeRecord:
		p.open.packed = appendLength(b, record.Value)
		p.seal(record.Value)
	default:
		p.open.packed = appendField(b, record.Value)
	}
}

// seal ends the open run with tail, which is so copied only once.
func (p *Packer) seal(tail []byte) {
	if p.open.Records == 0 {
		return
	}
	run, scratch := p.open, p.open.packed
	if len(tail) > len(scratch) {
		run.packed = append(slices.Clip(scratch), tail...) // unlike make, it does not clear the memory first
	} else {
		run.packed = slices.Clone(append(scratch, tail...))
	}
	if cap(scratch) > 2*runBytes {
		scratch = nil
	}
	p.runs, p.open = append(p.runs, run), Run{packed: scratch[:0]}
}

// Take returns the runs of all that was added since the last call. If they need the Loan, it makes the caller a holder.
func (p *Packer) Take() (runs []Run, loan *Loan) {
	p.seal(nil)
	if p.borrowed {
		loan = p.Loan
		loan.Hold()
	}
	runs, p.runs, p.borrowed = p.runs, nil, false
	return runs, loan
}

func appendLength(b, field []byte) []byte {
	if field == nil {
		return binary.LittleEndian.AppendUint32(b, isNil)
	}
	return binary.LittleEndian.AppendUint32(b, uint32(len(field)))
}

func appendField(b, field []byte) []byte { return append(appendLength(b, field), field...) }

// Unpack returns the records. Their slices keep nil apart from empty, and have no spare capacity.
func (r Run) Unpack(topic string, partition int32) []sarama.ConsumerMessage {
	var (
		records  = make([]sarama.ConsumerMessage, r.Records)
		headers  = make([]sarama.RecordHeader, r.Headers)
		pointers = make([]*sarama.RecordHeader, r.Headers)
		b        = r.packed
	)
	for i := range records {
		record := &records[i]
		record.Topic, record.Partition, record.Offset = topic, partition, int64(binary.LittleEndian.Uint64(b))
		record.Timestamp = Timestamp(int64(binary.LittleEndian.Uint64(b[8:])))
		n := int(binary.LittleEndian.Uint32(b[16:]))
		record.Key, b = cutField(b[20:])
		for j := range n {
			headers[j].Key, b = cutField(b)
			headers[j].Value, b = cutField(b)
			pointers[j] = &headers[j]
		}
		record.Headers, headers, pointers = pointers[:n:n], headers[n:], pointers[n:]
		record.Value, b = cutField(b)
	}
	if r.lent != nil {
		records[0].Value = r.lent
	}
	return records
}

func cutField(b []byte) (field, rest []byte) {
	n, b := binary.LittleEndian.Uint32(b), b[4:]
	if n == isNil {
		return nil, b
	}
	return b[:n:n], b[n:]
}
