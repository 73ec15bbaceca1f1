//go:build ownkafka

package tests

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// cutLog drops a partition's batches from an offset on, as an unclean election does. The node must be down.
func (k *ownKafka) cutLog(topic string, from int64) {
	path := filepath.Join(k.dir, "node1", "data", topic+"-0", "00000000000000000000.log")
	segment, err := os.ReadFile(path)
	require.NoError(k.t, err)
	at := 0
	for int64(binary.BigEndian.Uint64(segment[at:])) < from { // a batch begins with its offset and its length
		at += 12 + int(binary.BigEndian.Uint32(segment[at+8:]))
	}
	require.NoError(k.t, os.Truncate(path, int64(at)))
}

// A story begins on a log of 1,010 records. It goes on once that has lost its last 10, and has been given the wanted ones.
type story func(tp *topic) (goOn func(want []string))

func storyOfRunning(s setup) story {
	return func(tp *topic) func([]string) {
		config := tp.config(s)
		w := tap(&config)
		m := tp.subscribe(config)
		m.ackSome(1010)
		if s.membership != groupless {
			tp.awaitCommits(1010)
		}
		w.setDown(true)
		return func(want []string) {
			w.setDown(false)
			require.Empty(tp.t, m.requireNew(s, want))
			m.logs.await(logTruncated)
			if s.membership != groupless {
				tp.awaitCommits(1000 + int64(len(want)))
			}
		}
	}
}

// Record 1,005 is in flight, and the rest are buffered. A member would lose them with its session, when the only node is down.
func storyOfAFullBuffer(tp *topic) func([]string) {
	m := tp.subscribe(tight(tp.config(setup{model: plain.model, membership: groupless})))
	m.ackSome(1005)
	held := m.next()
	return func(want []string) {
		m.logs.await(logTruncated)
		held.Ack()
		require.Equal(tp.t, []string{"0/1006", "0/1007", "0/1008", "0/1009"}, m.requireNew(plain, want))
	}
}

// Record 990 is stuck, so the commit stays below the cut, and its acks reach beyond it.
func storyOfStaleAcks(restart bool) story {
	return func(tp *topic) func([]string) {
		var l ledger
		m := tp.subscribe(tp.config(byKey)).handle(l.ackUnlessStuck)
		l.await(tp, 1009)
		until(tp.t, "the acks are committed", func() bool { return strings.Contains(tp.metadata(), ":1010;acks=990:") })
		if restart {
			m.stop()
		}
		return func(want []string) {
			if restart {
				m = tp.subscribe(tp.config(byKey)).handle(l.ackUnlessStuck)
			}
			l.await(tp, 1009+len(want))
			m.stop()
			m.logs.await(logTruncated)
			require.Empty(tp.t, l.repeated)
			require.Equal(tp.t, []string{"0/990"}, tp.subscribe(tp.job(byKey)).finish())
		}
	}
}

func storyOfASnapshot(limit int) story {
	return func(tp *topic) func([]string) {
		sub, logs := newSubscriber(tp.t, tight(tp.config(plain)))
		open := func() *millrace.Snapshot {
			snapshot, err := sub.Snapshot(tp.t.Context(), tp.name, millrace.SnapshotOptions{Timeout: 2 * patience})
			require.NoError(tp.t, err)
			return snapshot
		}
		snapshot, read := open(), 0
		for _, err := range snapshot.Messages() {
			require.NoError(tp.t, err)
			if read++; read == limit {
				break
			}
		}
		require.NoError(tp.t, snapshot.Commit(tp.t.Context()))
		return func(want []string) {
			if limit == 1010 {
				require.Equal(tp.t, want, readToEnd(tp.t, open()))
				logs.await(logTruncated)
				return
			}
			// It has read nothing that is lost, and goes up to the end that it began with, if the log still reaches that.
			require.Equal(tp.t, want[:min(10, len(want))], readToEnd(tp.t, snapshot)[1000-limit:])
		}
	}
}

func storyOfAJob(tp *topic) func([]string) {
	config := tight(tp.config(plain))
	config.StopAtEnd = true
	m := tp.subscribe(config)
	m.ackSome(5)
	tp.awaitCommits(5)
	return func(want []string) {
		require.Equal(tp.t, want[:min(10, len(want))], m.finish()[995:])
		require.True(tp.t, m.ReachedEnd())
	}
}

func TestUncleanElectionOnOwnKafka(t *testing.T) {
	t.Parallel()
	stories := map[string]story{
		"without a group": storyOfRunning(setup{model: plain.model, membership: groupless}),
		"full buffer":     storyOfAFullBuffer, "acks": storyOfStaleAcks(false), "acks across a restart": storyOfStaleAcks(true),
		"snapshot": storyOfASnapshot(5), "snapshot across a restart": storyOfASnapshot(1010), "job": storyOfAJob,
	}
	for _, s := range eachKind {
		s.membership = eager
		stories[s.String()] = storyOfRunning(s)
	}

	k := startOwnKafka(t)
	type told struct {
		name    string
		tp      *topic
		written int
		goOn    func([]string)
		want    []string
	}
	var all []*told
	for name, begin := range stories {
		for _, written := range []int{3, 10, 15} {
			own := *k.cluster
			tp := own.missingTopic()
			tp.create(1)
			for _, n := range []int{100, 100, 100, 100, 590, 10, 10} {
				tp.publishTogether(n, stuckAt(func(n int) bool { return n == 990 }))
			}
			all = append(all, &told{name: fmt.Sprint(name, ", then ", written), tp: tp, written: written, goOn: begin(tp)})
		}
	}

	k.run("kill", "1")
	for _, s := range all {
		k.cutLog(s.tp.name, 1000)
	}
	k.run("up", "1")
	for _, s := range all {
		s.tp.awaitLeaders(1)
		s.want = s.tp.publishNew(s.written)
	}
	for _, s := range all {
		t.Run(s.name, func(sub *testing.T) {
			s.tp.t = sub
			defer func() { s.tp.t = t }()
			s.goOn(s.want)
		})
	}
}

// The shortest retention is a minute, so this test takes more than one.
func TestExpiryOfCommitsOnOwnKafka(t *testing.T) {
	t.Parallel()
	k := startOwnKafka(t, "MILLRACE_KAFKA_SETTINGS=offsets.retention.minutes=1\noffsets.retention.check.interval.ms=500")
	onceUsed := func() *topic {
		tp := k.missingTopic()
		tp.create(1)
		m := tp.subscribe(tp.fromNewest(plain))
		m.awaitClaims(1)
		m.stop()
		tp.publish(5)
		return tp
	}
	job, idle := onceUsed(), onceUsed()

	// The job runs again and again, until the commits of the group that was left just after its own have expired.
	runs := 0
	for deadline := time.Now().Add(time.Minute + patience); idle.commits()[0] >= 0; time.Sleep(quiet) {
		require.True(t, time.Now().Before(deadline), "no commit has expired")
		snapshot := job.snapshot(job.config(plain), millrace.SnapshotOptions{})
		require.Len(t, readToEnd(t, snapshot), map[bool]int{true: 5}[runs == 0], "run "+strconv.Itoa(runs))
		require.NoError(t, snapshot.Commit(t.Context()))
		require.NoError(t, snapshot.Close())
		runs++
	}
	require.Equal(t, []int64{5}, job.commits())

	require.Contains(t, idle.subscribe(idle.fromNewest(plain)).logs.await("The group has no commit for the partition"), "offset:5")
}
