package fetch

import (
	"runtime"
	"sync/atomic"

	"github.com/IBM/sarama"
)

// lentValue is the size from which a value is worth leaving in its response.
const lentValue = 32 << 10

// Lender lets large values stay in the responses that they came in, which saves their copy. One such value keeps
// the whole response in memory, so a Lender limits the responses that are out. It is safe for concurrent use.
type Lender struct{ limit, out atomic.Int64 }

// SetLimit sets how many bytes of responses may be out. The zero Lender lends nothing.
func (l *Lender) SetLimit(bytes int) { l.limit.Store(int64(bytes)) }

// Loan is a response that counts against its Lender, until every holder has returned it or the
// garbage collector has freed it. So a holder that cannot tell when its records are gone just drops the Loan.
// It does not keep the response alive, and is safe for concurrent use. Hold and Return do nothing on nil.
type Loan struct {
	lender  *Lender
	bytes   int64
	holders atomic.Int32
	over    atomic.Bool
}

// Lend returns a Loan with one holder, or nil if the response's records are to be copied.
func (l *Lender) Lend(response *sarama.FetchResponse) *Loan {
	memory, records := memoryOf(response)
	if records == 0 || cap(memory)/records < lentValue {
		return nil
	}
	loan := &Loan{lender: l, bytes: int64(cap(memory))}
	if l.out.Add(loan.bytes) > l.limit.Load() {
		loan.end()
		return nil
	}
	loan.holders.Store(1)
	runtime.AddCleanup(&memory[:1][0], (*Loan).end, loan)
	return loan
}

// memoryOf returns the bytes of a response from its first record on, and the number of its records. sarama's slices
// of a response reach to its end. It returns nothing if some batch is compressed or of another kind that hides its size.
func memoryOf(response *sarama.FetchResponse) (memory []byte, records int) {
	for _, blocks := range response.Blocks {
		for _, block := range blocks {
			for _, set := range block.RecordsSet {
				batch := set.RecordBatch
				if batch == nil || batch.Codec != sarama.CompressionNone || len(batch.Records) == 0 {
					return nil, 0
				}
				first := batch.Records[0].Key
				if first == nil {
					first = batch.Records[0].Value
				}
				if first == nil {
					return nil, 0
				}
				if cap(first) > cap(memory) {
					memory = first
				}
				records += len(batch.Records)
			}
		}
	}
	return memory, records
}

// Hold adds a holder. Only a holder may call it.
func (l *Loan) Hold() {
	if l != nil {
		l.holders.Add(1)
	}
}

// Return says that one holder's records are finished.
func (l *Loan) Return() {
	if l != nil && l.holders.Add(-1) == 0 {
		l.end()
	}
}

// Over reports whether the response no longer counts.
func (l *Loan) Over() bool { return l.over.Load() }

func (l *Loan) end() {
	if !l.over.Swap(true) {
		l.lender.out.Add(-l.bytes)
	}
}
