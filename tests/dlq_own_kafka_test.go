//go:build ownkafka

package tests

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/dlq"
)

// election returns when the node is up again, and partition 0 of the topic has lost its batches from an offset on.
type election func(tp *topic, from int64)

// The cases share one node and one restart, which also installs a policy for topics.
func TestDeadLettersOnOwnKafka(t *testing.T) {
	t.Parallel()
	classes := t.TempDir()
	k := startOwnKafka(t, "MILLRACE_KAFKA_CLASSPATH="+classes)
	// Only a start fetches the jars that the policy is compiled against.
	out, err := exec.CommandContext(t.Context(), "javac", "-cp", "kafka/target/libs/*", "-d", classes, "testdata/HostedPolicy.java").CombinedOutput()
	require.NoError(t, err, string(out))

	var (
		prepared, finished sync.WaitGroup
		cuts               sync.Map
	)
	up := make(chan struct{})
	release := sync.OnceFunc(func() { close(up) })
	defer finished.Wait()
	defer release()
	for name, test := range map[string]func(*testing.T, *topic, election){
		"a new letter is not taken for a resolved one, while running": func(t *testing.T, tp *topic, e election) { testTruncatedQueue(t, tp, e, false) },
		"a new letter is not taken for a resolved one, after a stop":  func(t *testing.T, tp *topic, e election) { testTruncatedQueue(t, tp, e, true) },
		"a truncated state topic repeats no release":                  testTruncatedState,
		"an operation stops at a truncation":                          testTruncationUnderAnOperation,
		"a truncated source keeps its keys in order":                  testTruncatedSource,
	} {
		prepared.Add(1)
		ready := sync.OnceFunc(prepared.Done)
		finished.Go(func() {
			defer ready()
			t.Run(name, func(t *testing.T) {
				tp := clusterAt(t, strings.Join(k.brokers, ",")).missingTopic()
				tp.create(1)
				test(t, tp, func(cut *topic, from int64) {
					cuts.Store(cut.name, from)
					ready()
					<-up
					until(t, "the test's own client is connected again", func() bool { return second(tp.admin.DescribeTopics([]string{tp.name})) == nil })
					tp.awaitLeaders(1)
				})
			})
		})
	}
	prepared.Wait()

	k.run("kill", "1")
	for name, from := range cuts.Range {
		cutSegment(t, filepath.Join(k.dir, "node1", "data", name.(string)+"-0", fmt.Sprintf("%020d.log", 0)), from.(int64))
	}
	path := filepath.Join(k.dir, "node1", "server.properties")
	settings, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, append(settings, "create.topic.policy.class.name=HostedPolicy\n"...), 0o600))
	k.run("up", "1")
	release()
	testQueueUnderAPolicy(t, k.cluster)
}

// cutSegment drops the batches that begin at an offset or later. A batch begins with its offset, and the length of the rest.
func cutSegment(t *testing.T, path string, from int64) {
	segment, err := os.ReadFile(path)
	require.NoError(t, err)
	at := 0
	for int64(binary.BigEndian.Uint64(segment[at:])) < from {
		at += 12 + int(binary.BigEndian.Uint32(segment[at+8:]))
	}
	require.NoError(t, os.Truncate(path, int64(at)))
}

func testTruncatedQueue(t *testing.T, tp *topic, elect election, stopped bool) {
	q, h := tp.queue(holdKeys), declining("0/0", "0/1", "0/2", "0/3")
	router := q.serve(tp.config(plain), h.handle)
	tp.publishKeys("xyz")
	tp.awaitCommits(3)
	q.ignore(dlq.Query{IDs: []dlq.ID{"0-1"}})
	until(t, "the service has read them", func() bool { n, _ := q.Len(q.ctx()); return n == 2 })
	if stopped {
		require.NoError(t, errors.Join(router.Close(), q.Close()))
	}

	elect(q.letters, 1)
	if stopped {
		q = tp.queue(holdKeys)
		q.serve(tp.config(plain), h.handle)
	}
	tp.publishKeys("aaa")
	tp.awaitCommits(6)
	require.Equal(t, []string{"0/0 pending", "0/3 pending", "0/4 held by 0-1", "0/5 held by 0-1"}, q.states())
	if !stopped {
		require.Contains(t, q.logs.await("has lost entries"), "ERROR")
	}
	h.decline()
	require.Equal(t, 1, q.process(dlq.Query{IDs: []dlq.ID{"0-1"}}, waiting).Resolved)
	require.Equal(t, []string{"0/3", "0/4", "0/5"}, h.await(tp, 3))
}

func testTruncatedState(t *testing.T, tp *topic, elect election) {
	q, h := tp.queue(holdKeys), declining("0/0", "0/2")
	q.serve(tp.config(plain), h.handle)
	tp.publishKeys("aab")
	tp.awaitCommits(3)
	q.ignore(dlq.Query{Limit: 1})
	q.awaitEntries(1)
	tp.publishKeys("a")
	require.Equal(t, []string{"0/1", "0/3"}, h.await(tp, 2))
	tp.awaitCommits(4)
	require.NoError(t, second(q.Len(q.ctx())))

	elect(q.state, 1)
	require.Contains(t, q.logs.await("has lost requests or outcomes"), "ERROR")
	q.awaitEntries(1)
	h.decline()
	require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, q.process(everything, waiting))
	require.Equal(t, []string{"0/1", "0/3", "0/2"}, h.successes())
}

func testTruncationUnderAnOperation(t *testing.T, tp *topic, elect election) {
	q := tp.queue()
	q.park("a", "b", "c")
	var handled []string
	_, err := q.Process(t.Context(), everything, dlq.ProcessOptions{Handler: func(msg *message.Message) error {
		if handled = append(handled, msg.UUID); len(handled) == 1 {
			elect(q.letters, 1)
			tp.queue().park("d", "e")
		}
		return nil
	}})
	require.ErrorContains(t, err, "truncated")
	require.Equal(t, []string{"a"}, handled)
	require.Subset(t, entryUUIDs(q.preview(dlq.Query{})), []string{"d", "e"})
}

// The log loses the head's record, and two before it. A crash repeats the one that is left.
func testTruncatedSource(t *testing.T, tp *topic, elect election) {
	q, h := tp.queue(holdKeys), declining("0/3")
	router := q.serve(tp.config(plain), h.handle)
	at := time.Now().Add(-time.Hour)
	tp.publishKeysAt(at, "a")
	tp.publishKeysAt(at, "xya")
	tp.awaitCommits(4)
	require.NoError(t, router.Close())
	tp.commit(0, 0, "")

	elect(tp, 1)
	tp.publishKeysAt(at, "aaaa")
	q.serve(tp.config(plain), h.handle)
	tp.awaitCommits(5)
	h.decline()
	q.process(everything, dlq.ProcessOptions{})
	require.Equal(t, []string{"0/0", "0/1", "0/2", "0/0", "0/3", "0/4", "0/5", "0/6", "0/7"}, h.await(tp, 9))
}
