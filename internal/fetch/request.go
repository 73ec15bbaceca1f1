package fetch

import (
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

const (
	// mostBytes caps a broker's responses together, which take about three times their size while they are decoded.
	// Its partitions that are behind share it, down to fewestBytes each.
	mostBytes, fewestBytes = 32 << 20, 64 << 10
	// A near broker is asked for only nearBytes at a time, which is decoded while it is still in the processor's
	// cache. Beyond a round trip of nearTrip that grows in proportion, so that the link is not left idle.
	nearBytes, nearTrip = 8 << 20, time.Millisecond

	// A fetch names its topics only by name, so the broker is asked for their ids after it has answered. That is
	// left out for identifyRecords after the last time; for an answer with no records, for identifyIdle.
	identifyRecords, identifyIdle = 25 * time.Millisecond, 5 * time.Second
)

// fetch makes one request for the routes, and passes each its part of the answer.
func (f *Fetcher) fetch(l *line, asked []*route, wait time.Duration) {
	began := time.Now()
	response, err := l.connection.Fetch(f.request(l, asked, wait))
	if f.client.Undecodable(l.connection, err) {
		f.bisect(l, asked, err)
		return
	}
	if err == nil {
		l.trip = min(l.trip, time.Since(began))
	}
	if err == nil && response.ErrorCode != 0 {
		err = sarama.KError(response.ErrorCode)
	}
	if err == nil {
		err = f.identify(l, asked, response)
	}
	if err != nil {
		conn.Hangup(l.connection)
		for _, r := range asked {
			r.end(err)
		}
		return
	}

	moved, now := false, time.Now()
	l.packer.Loan = f.lender.Lend(response)
	defer l.packer.Loan.Return()
	for _, r := range asked {
		p := r.stream.partition
		if block := response.GetBlock(p.Topic, p.Partition); block != nil { // A throttled answer has no blocks.
			delete(response.Blocks[p.Topic], p.Partition) // The block can then be collected while the next is packed.
			moved = r.stream.receive(r, block, &l.packer) || moved
			r.answeredAt = now
		}
	}
	if !moved { // This avoids a busy loop, should the broker answer at once with nothing.
		time.Sleep(min(wait/2, 4*shortestWait) - time.Since(began))
	}
}

// bisect finds the partitions whose batches have made an answer undecodable, and serves the others.
// sarama gives up a whole response for one batch that will not decompress.
func (f *Fetcher) bisect(l *line, asked []*route, cause error) {
	if half := len(asked) / 2; half > 0 {
		f.fetch(l, asked[:half], 0)
		f.fetch(l, asked[half:], 0)
		return
	}
	offset, narrowed := asked[0].stream.narrow()
	if narrowed {
		f.fetch(l, asked, 0)
		return
	}
	asked[0].end(fmt.Errorf("offset %d: %w", offset, cause))
}

// ration leaves out of a request the routes that are behind and do not fit in it. Those go first next time.
func (l *line) ration(asked []*route) []*route {
	left := min(int64(l.most), int64(nearBytes*max(1, l.trip.Seconds()/nearTrip.Seconds())))
	if int64(len(asked))*int64(l.share) <= left {
		return asked
	}
	slices.SortFunc(asked, func(a, b *route) int { return a.askedAt.Compare(b.askedAt) })
	return slices.DeleteFunc(asked, func(r *route) bool {
		full := left <= 0
		if !r.stream.behind.Load() {
			return false
		}
		left -= min(int64(l.share), r.stream.bytes.Load())
		return full
	})
}

func (f *Fetcher) request(l *line, asked []*route, wait time.Duration) *sarama.FetchRequest {
	request := conn.NewFetchRequest(f.config, 11)
	request.MinBytes, request.MaxWaitTime, request.MaxBytes = f.config.Consumer.Fetch.Min, int32(wait.Milliseconds()), l.most
	for _, r := range asked {
		offset, size, leaderOnly := r.stream.plan(l.share)
		if leaderOnly {
			request.RackID = "" // Otherwise the leader would name the same replica again.
		}
		if r.stream.behind.Load() { // It may ask for less than Fetch.Min, and Kafka would then sit out the wait.
			request.MinBytes = min(request.MinBytes, 1)
		}
		request.AddBlock(r.stream.partition.Topic, r.stream.partition.Partition, offset, size, r.epoch)
		request.MaxBytes = max(request.MaxBytes, size)
	}
	request.MaxBytes = min(request.MaxBytes, f.config.Consumer.Fetch.MaxBytes)
	return request
}

// Reaches reports whether an answer holds the last record before end. No later fetch would then notice that it is of a recreated topic.
func Reaches(block *sarama.FetchResponseBlock, end int64) bool {
	return slices.ContainsFunc(block.RecordsSet, func(records *sarama.Records) bool {
		return records.RecordBatch != nil && records.RecordBatch.LastOffset() >= end-1
	})
}

// identify makes sure that each route's topic is the one that a response is from, with at most one request.
// It ends the routes of a topic that the broker no longer has.
func (f *Fetcher) identify(l *line, asked []*route, response *sarama.FetchResponse) error {
	if !f.client.TellsTopicIDs() {
		return nil
	}
	now, due := time.Now(), false
	var doubted []*route // These are due, or soon will be, and share the request.
	for _, r := range asked {
		block := response.GetBlock(r.stream.partition.Topic, r.stream.partition.Partition)
		if block == nil || block.Err != sarama.ErrNoError {
			continue
		}
		age, hasRecords := now.Sub(r.identifiedAt), len(block.RecordsSet) > 0
		due = due || age > identifyIdle || hasRecords && age > identifyRecords || Reaches(block, r.stream.bound)
		if hasRecords || age > identifyIdle/2 {
			doubted = append(doubted, r)
		}
	}
	if !due {
		return nil
	}

	topics := make([]string, len(doubted))
	for i, r := range doubted {
		topics[i] = r.stream.partition.Topic
	}
	slices.Sort(topics)
	found, err := f.client.Describe(l.connection, slices.Compact(topics))
	if err != nil {
		return err
	}
	for _, r := range asked {
		if err := found[r.stream.partition.Topic].Err; err != nil {
			r.end(err)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for r := range l.routes { // Those that are in the next request then need not ask again.
		if info, ok := found[r.stream.partition.Topic]; ok && info.Err == nil && !r.joinedAt.After(now) {
			r.topic, r.identifiedAt = info.ID, now
		}
	}
	return nil
}
