package logread

import (
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/fetch"
)

// Pool puts the fetches that wait for the same broker into one request. Its Readers
// must have the same Client and topic, and each another partition. It is safe for concurrent use.
type Pool struct {
	requestBytes int
	lender       fetch.Lender

	mu     sync.Mutex
	queues map[*sarama.Broker]*queue
}

// queue holds the fetches that wait for one broker.
type queue struct {
	turn    chan struct{} // is full while one of the waiting Readers makes a request for all
	waiting []*pooled     // is guarded by Pool.mu
}

// pooled is one Reader's part of a request.
type pooled struct {
	leader
	offset   int64
	size     int32
	answered chan answer // has room for the one
}

// answer is one Reader's part of a response.
type answer struct {
	block  *sarama.FetchResponseBlock
	err    error
	loan   *fetch.Loan // is the Reader's to return
	at     time.Time
	shared bool // says that the request had other partitions, and so need not have returned a first batch whole
}

// NewPool returns a Pool whose requests ask for about requestBytes, and which lends up to lentBytes of responses.
func NewPool(requestBytes, lentBytes int) *Pool {
	p := &Pool{requestBytes: requestBytes, queues: map[*sarama.Broker]*queue{}}
	p.lender.SetLimit(lentBytes)
	return p
}

// fetch is leader.fetch, in a request that may serve others too.
func (p *Pool) fetch(l leader, offset int64, size int32) answer {
	own := &pooled{leader: l, offset: offset, size: size, answered: make(chan answer, 1)}
	p.mu.Lock()
	q := p.queues[l.broker]
	if q == nil {
		q = &queue{turn: make(chan struct{}, 1)}
		p.queues[l.broker] = q
	}
	q.waiting = append(q.waiting, own)
	p.mu.Unlock()

	for {
		select {
		case a := <-own.answered:
			return a
		case q.turn <- struct{}{}:
			if len(own.answered) == 0 {
				p.send(p.take(q))
			}
			<-q.turn
		}
	}
}

// take returns the fetches that have waited longest, as many as fit in a request and at least one.
func (p *Pool) take(q *queue) []*pooled {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := 1
	for bytes := int(q.waiting[0].size); n < len(q.waiting) && bytes+int(q.waiting[n].size) <= p.requestBytes; n++ {
		bytes += int(q.waiting[n].size)
	}
	taken := q.waiting[:n:n]
	q.waiting = q.waiting[n:]
	return taken
}

func (p *Pool) send(all []*pooled) {
	first := all[0]
	response, err := first.request(0, func(request *sarama.FetchRequest) {
		for _, one := range all {
			request.AddBlock(one.topic, one.partition, one.offset, one.size, one.epoch)
		}
	})
	common := answer{err: err, at: time.Now(), shared: len(all) > 1}
	if err == nil {
		// The Readers compare the topic's id next. They would have to wait for it behind the next fetch.
		_, _ = first.client.Identify(first.broker, first.topic, identifyEvery)
		common.loan = p.lender.Lend(response)
		defer common.loan.Return()
	}
	for _, one := range all {
		a := common
		if err == nil {
			a.block, a.err = one.blockOf(response)
		}
		a.loan.Hold()
		one.answered <- a
	}
}
