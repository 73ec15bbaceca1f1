package claim

import (
	"runtime"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/fetch"
)

const share = 16 << 20

// link gives a Buffer an endless partition of 1 kB records, on a clock of its own.
type link struct {
	buffer  *Buffer
	inlet   *Inlet
	latency time.Duration

	now, due time.Duration
	want     fetch.Want // is zero unless a fetch is on its way
	next     int64
}

func newLink(latency time.Duration) *link {
	l := &link{latency: latency}
	l.buffer = New(Config{Now: func() time.Duration { return l.now }})
	l.buffer.SetShare(share)
	l.inlet = l.buffer.Open(func(error) {})
	l.inlet.Connect(func(want fetch.Want) { l.want, l.due = want, l.now+l.latency })
	return l
}

// pass lets time go by, and answers the fetches that are due in it.
func (l *link) pass(d time.Duration) {
	end := l.now + d
	for value := make([]byte, 1000); l.want.Bytes > 0 && l.due <= end; {
		var packer fetch.Packer
		for range min(l.want.Bytes, 1<<20) / len(value) {
			packer.Add(l.next, 0, &sarama.Record{Value: value})
			l.next++
		}
		runs, _ := packer.Take()
		l.now, l.want = l.due, fetch.Want{}
		l.inlet.Put(fetch.Fetched{Runs: runs, Next: l.next, End: l.next + 1e9}, nil)
	}
	l.now = end
}

// consume makes calls of size records each, and returns for how long it has waited for records.
func (l *link) consume(calls, size int, each time.Duration) (waited time.Duration) {
	for range calls {
		for l.buffer.Ordered().At(size-1) == nil {
			waited += l.due - l.now
			l.pass(l.due - l.now)
		}
		l.pass(each)
		l.buffer.Ordered().Finish(size)
	}
	return waited
}

func TestReadAheadFollowsTheRateOfConsumption(t *testing.T) {
	l := newLink(time.Millisecond)
	l.consume(1000, 1, 10*time.Millisecond)
	require.Less(t, l.buffer.Usage().Bytes, 1<<20)

	l.consume(20_000, 1, 10*time.Microsecond)
	require.Greater(t, l.buffer.Usage().Bytes, share*9/10)

	l.consume(20_000, 1, 10*time.Millisecond)
	require.Less(t, l.buffer.Usage().Bytes, 1<<20)
}

func TestConsumerThatTheLinkCanFeedWaitsOnlyAtFirst(t *testing.T) {
	for _, latency := range []time.Duration{time.Millisecond, 100 * time.Millisecond, time.Second} {
		for _, size := range []int{1, 5000} {
			l, each := newLink(latency), time.Duration(size)*latency/500 // That is half of what the link carries.
			l.consume(10_000/size, size, each)
			require.Zero(t, l.consume(20_000/size, size, each), "calls of %d records, with a latency of %v", size, latency)
		}
	}
}

func TestFastConsumerSoonGetsWholeFetchesOverASlowLink(t *testing.T) {
	for _, latency := range []time.Duration{50 * time.Millisecond, 2 * time.Second} {
		const fetches = 20
		waited := newLink(latency).consume(fetches<<20/1000, 1, time.Microsecond)
		require.LessOrEqual(t, waited, (fetches+2)*latency)
	}
}

func TestLoanIsReturnedWithItsLastRecord(t *testing.T) {
	value := make([]byte, 100_000)
	records := []*sarama.Record{{Value: value[:50_000]}, {Value: value[50_000:]}}
	response := &sarama.FetchResponse{Blocks: map[string]map[int32]*sarama.FetchResponseBlock{
		"": {0: {RecordsSet: []*sarama.Records{{RecordBatch: &sarama.RecordBatch{Records: records}}}}},
	}}
	var lender fetch.Lender
	lender.SetLimit(150_000)
	packer := fetch.Packer{Loan: lender.Lend(response)}
	packer.Add(0, 0, records[0])
	packer.Add(1, 0, records[1])
	runs, loan := packer.Take()
	packer.Loan.Return()
	l := newLink(0)
	l.inlet.Put(fetch.Fetched{Runs: runs, Next: 2, End: 2, Loan: loan}, nil)

	for range records {
		require.Nil(t, lender.Lend(response))
		require.NotNil(t, l.buffer.Ordered().At(0))
		l.buffer.Ordered().Finish(1)
	}
	require.NotNil(t, lender.Lend(response))
	runtime.KeepAlive(value)
}
