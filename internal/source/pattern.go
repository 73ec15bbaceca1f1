package source

import (
	"hash/crc32"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/commit"
)

// patternSettles is how long after a group has begun a pattern its members have committed the start of every topic that matched then.
const patternSettles = time.Minute

// pattern knows since when a group that starts at "newest" has read a subscription's pattern.
//
// A topic that comes to match later is read from its beginning. A running subscription sees it come. For one that was
// stopped meanwhile, the commits of the other topics name the pattern and that time: what has no commit came after it.
type pattern struct {
	checksum uint32
	openedAt int64              // is when this subscription began, in Unix milliseconds
	matched  map[string][]int32 // holds the partitions that matched then
	store    *commit.Store

	mu    sync.Mutex
	since int64 // is the earliest beginning that is known, in Unix milliseconds
}

// newPattern returns nil unless the subscription has a group and a pattern, and starts at "newest".
func newPattern(s *Source, topics []string) *pattern {
	config := s.config
	if config.Topics.Pattern == nil || s.hub.store == nil || config.Start != Position(sarama.OffsetNewest) {
		return nil
	}
	now := time.Now().UnixMilli()
	p := &pattern{
		checksum: crc32.ChecksumIEEE([]byte(config.Topics.Pattern.String())), openedAt: now, since: now,
		matched: map[string][]int32{}, store: s.hub.store,
	}
	for _, topic := range topics {
		for partition := range s.known[topic].Partitions {
			p.matched[topic] = append(p.matched[topic], partition)
		}
	}
	return p
}

// mark returns what the subscription's commits say of the pattern. A nil pattern says nothing.
func (p *pattern) mark() commit.Pattern {
	if p == nil {
		return commit.Pattern{}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return commit.Pattern{Checksum: p.checksum, Since: p.since}
}

// learn takes what a commit says of a pattern.
func (p *pattern) learn(said commit.Pattern) {
	if p == nil || said.Checksum != p.checksum || said.Since == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.since = min(p.since, said.Since)
}

// begunEarlier returns when the group began the pattern, or 0 if that was with this subscription. It asks the coordinator unless it knows.
func (p *pattern) begunEarlier() (since int64, err error) {
	if p == nil {
		return 0, nil
	}
	if p.mark().Since == p.openedAt && len(p.matched) > 0 {
		since, err = p.store.PatternSince(p.checksum, p.matched)
		p.learn(commit.Pattern{Checksum: p.checksum, Since: since})
	}
	if since = p.mark().Since; since < p.openedAt {
		return since, nil
	}
	return 0, err
}
