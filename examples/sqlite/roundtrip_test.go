package sqlite_test

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	_ "modernc.org/sqlite"

	kafka "github.com/millrace/millrace"
)

// testBrokers returns a list with commas.
func testBrokers(t *testing.T) string {
	addresses := os.Getenv("MILLRACE_TEST_BROKERS")
	if addresses == "" {
		cluster := kfake.MustCluster(kfake.NumBrokers(1))
		t.Cleanup(cluster.Close)
		addresses = cluster.ListenAddrs()[0]
	}
	return addresses
}

func TestTopicToSQLiteAndBack(t *testing.T) {
	addresses := testBrokers(t)
	brokers, dir := strings.Split(addresses, ","), t.TempDir()
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", dir, "./load", "./export").CombinedOutput()
	require.NoError(t, err, "%s", out)
	file := filepath.Join(dir, "orders.db")
	run := func(program, topic string) (string, error) {
		out, err := exec.CommandContext(t.Context(), filepath.Join(dir, program), addresses, topic, file).CombinedOutput()
		return string(out), err
	}
	requireRun := func(want, program, topic string) {
		out, err := run(program, topic)
		require.NoError(t, err, out)
		require.Equal(t, want, out)
	}

	sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: brokers, InitializeTopicDetails: &sarama.TopicDetail{NumPartitions: 4, ReplicationFactor: -1},
	}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sub.Close()) })
	source, target := "sqlite-"+watermill.NewShortUUID(), "sqlite-"+watermill.NewShortUUID()
	require.NoError(t, sub.SubscribeInitialize(source))
	require.NoError(t, sub.SubscribeInitialize(target))

	pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers}, nil)
	require.NoError(t, err)
	var orders []*message.Message
	for i := range 1000 {
		orders = append(orders, message.NewMessage(watermill.NewUUID(), fmt.Appendf(nil, "'; --\x00\xff%d", i)))
		kafka.SetKey(orders[i], []byte{byte(i % 10)})
	}
	require.NoError(t, pub.Publish(source, orders[:600]...))

	// A load that fails commits nothing.
	db, err := sql.Open("sqlite", file)
	require.NoError(t, err)
	_, err = db.ExecContext(t.Context(), `CREATE TABLE records (a, b, "offset" CHECK ("offset" < 50), d, e, f)`)
	require.NoError(t, err)
	require.NoError(t, db.Close())
	failure, err := run("load", source)
	require.Error(t, err)
	require.Contains(t, failure, "CHECK constraint failed")
	require.NoError(t, os.Remove(file))

	requireRun("loaded 600 records\n", "load", source)
	require.NoError(t, pub.Publish(source, orders[600:]...))
	require.NoError(t, pub.Close())
	requireRun("loaded 400 records\n", "load", source)
	requireRun("loaded 0 records\n", "load", source)
	requireRun("published 1000 records\n", "export", target)

	byKey := func(topic string) map[string][]string {
		snapshot, err := sub.Snapshot(t.Context(), topic, kafka.SnapshotOptions{})
		require.NoError(t, err)
		records := map[string][]string{}
		for msg, err := range snapshot.Messages() {
			require.NoError(t, err)
			key, _ := kafka.MessageKeyFromCtx(msg.Context())
			records[string(key)] = append(records[string(key)], msg.UUID+string(msg.Payload))
		}
		return records
	}
	require.Len(t, byKey(target), 10)
	require.Equal(t, byKey(source), byKey(target))
}
