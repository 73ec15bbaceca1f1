package store

import (
	"cmp"
	"math"
	"slices"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/statelog"
)

const loadBytes = 256 << 10

// Loader reads single records again. Records that lie close together share a fetch, if they are asked for in order. It is for one goroutine.
type Loader struct {
	reader  *Reader
	topic   format.TopicID
	fetched map[place][]sarama.ConsumerMessage
	sizer   fetch.Sizer
}

type place struct {
	topic     string
	partition int32
}

// Loader returns a Loader for the IDs of the queue's topic that has the given id.
func (r *Reader) Loader(topic format.TopicID) *Loader {
	return &Loader{reader: r, topic: topic, fetched: map[place][]sarama.ConsumerMessage{}}
}

// After takes over the letters that an earlier Loader, which may be nil, has fetched. It takes no edits,
// since those could be of a state topic that is gone.
func (l *Loader) After(earlier *Loader) *Loader {
	if earlier != nil && earlier.topic == l.topic {
		l.fetched, l.sizer = earlier.fetched, earlier.sizer
		delete(l.fetched, place{topic: l.reader.config.stateTopic()})
	}
	return l
}

// Letter returns a letter with bytes of its own, or nil if it is gone, or another has its ID now.
func (l *Loader) Letter(id format.ID, stamp format.Stamp) (*format.Letter, error) {
	at := place{l.reader.config.Topic, id.Partition}
	record, err := l.record(at, id.Offset)
	if record != nil && format.StampOf(record).Differs(stamp) { // The record may have been fetched before a truncation.
		delete(l.fetched, at)
		record, err = l.record(at, id.Offset)
	}
	if record == nil || format.StampOf(record).Differs(stamp) {
		return nil, err
	}
	letter, err := decodeLetter(format.Clone(record))
	return &letter, err
}

// Edit returns the edit in an entry's request at an offset of the state topic, or nil if a later request has replaced it.
func (l *Loader) Edit(id format.ID, offset int64) (*format.Edit, error) {
	record, err := l.record(place{topic: l.reader.config.stateTopic()}, offset)
	if record == nil {
		return nil, err
	}
	key, _ := format.ParseKey(record.Key)
	if key != (format.Key{Topic: l.topic, ID: id, Kind: format.Requested}) { // The state topic has been replaced since.
		return nil, nil
	}
	request, err := format.DecodeFact(key, record)
	return request.Edit, err
}

func (l *Loader) record(at place, offset int64) (*sarama.ConsumerMessage, error) {
	records := l.fetched[at]
	if len(records) == 0 || offset < records[0].Offset || offset > records[len(records)-1].Offset {
		var err error
		if records, err = l.fetch(at, offset); err != nil {
			return nil, err
		}
		l.fetched[at] = records
	}
	i, ok := slices.BinarySearchFunc(records, offset, func(r sarama.ConsumerMessage, offset int64) int { return cmp.Compare(r.Offset, offset) })
	if !ok {
		return nil, nil
	}
	return &records[i], nil
}

func (l *Loader) fetch(at place, offset int64) (records []sarama.ConsumerMessage, err error) {
	c := l.reader.client
	log := &logread.Reader{Topic: at.topic, Partition: at.partition, Next: offset, End: math.MaxInt64, FetchBytes: loadBytes, Sizer: l.sizer}
	for log.Next == offset {
		if records, err = c.Fetch(log); err != nil {
			return nil, err
		}
	}
	l.sizer = log.Sizer
	infos, err := c.Describe(l.reader.config.Topic)
	if err == nil && infos[l.reader.config.Topic].ID != string(l.topic) {
		err = statelog.About(l.reader.config.Topic, ErrReplaced)
	}
	return records, err
}

// One returns a letter without reading any other, or nil if the topic does not hold it.
func (r *Reader) One(id format.ID) (*format.Letter, error) {
	if err := r.Locate(); err != nil {
		return nil, err
	}
	ends, err := r.Ends()
	if err != nil || id.Offset >= ends[id.Partition] {
		return nil, err
	}
	if start, err := r.client.Start(r.config.Topic, id.Partition); err != nil || id.Offset < start {
		return nil, err
	}
	return r.Loader(r.QueueID()).Letter(id, 0)
}
