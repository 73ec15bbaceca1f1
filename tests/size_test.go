package tests

import (
	"errors"
	"sort"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/millrace/millrace"
)

func limitOf(bytes int) string { return "max.message.bytes=" + strconv.Itoa(bytes) }

func (tp *topic) setLimit(bytes int) {
	tp.t.Helper()
	value := strconv.Itoa(bytes)
	require.NoError(tp.t, tp.admin.IncrementalAlterConfig(sarama.TopicResource, tp.name,
		map[string]sarama.IncrementalAlterConfigsEntry{"max.message.bytes": {Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &value}}, false))
	pub := tp.publisher()
	until(tp.t, "the limit has changed", func() bool {
		batch, err := pub.NewBatch(tp.t.Context(), tp.name)
		return err == nil && batch.MaxBytes() == bytes
	})
	if tp.fake == nil {
		time.Sleep(quiet) // Apache Kafka applies the limit a moment after it reports it, and gives no sign of that.
	}
}

// topicsWithLimits returns topics of one partition in one cluster, by limit.
func topicsWithLimits(t *testing.T) (limits []int, topics map[int]*topic) {
	t.Helper()
	c := newCluster(t)
	limits, topics = []int{2000, 8255, 10_000, 65_536, 200_000, 1_500_000}, map[int]*topic{}
	for _, limit := range limits {
		topics[limit] = c.missingTopic()
		topics[limit].create(1, limitOf(limit))
	}
	return limits, topics
}

func drawMessage(t *rapid.T, size int) *message.Message {
	msg := message.NewMessage("id", make([]byte, size))
	for i := range rapid.IntRange(0, 12).Draw(t, "headers") {
		msg.Metadata.Set(strconv.Itoa(i), strings.Repeat("h", rapid.IntRange(0, 70).Draw(t, "header size")))
	}
	if keySize := rapid.IntRange(-1, 70).Draw(t, "key size"); keySize >= 0 {
		millrace.SetKey(msg, make([]byte, keySize))
	}
	return msg
}

func TestFullBatchIsAlwaysAccepted(t *testing.T) {
	t.Parallel()
	limits, topics := topicsWithLimits(t)
	var wire *wire
	pub, _ := topics[limits[0]].publisherWith(func(c *millrace.PublisherConfig) { wire = tapSarama(c.OverwriteSaramaConfig) })

	rapid.Check(t, func(rt *rapid.T) {
		limit := rapid.SampledFrom(limits[:5]).Draw(rt, "limit")
		var shapes []*message.Message
		for range rapid.IntRange(1, 4).Draw(rt, "shapes") {
			shapes = append(shapes, drawMessage(rt, rapid.IntRange(0, limit-1200).Draw(rt, "size")))
		}
		batch, err := pub.NewBatch(t.Context(), topics[limit].name)
		require.NoError(rt, err)
		require.Equal(rt, limit, batch.MaxBytes())
		for added := true; added; {
			added, err = batch.TryAdd(shapes[batch.Len()%len(shapes)])
			require.NoError(rt, err)
		}
		require.Positive(rt, batch.Len())
		require.LessOrEqual(rt, batch.Bytes(), limit)

		asked := wire.count(kmsg.DescribeConfigs)
		require.NoError(rt, pub.PublishBatch(t.Context(), batch))
		require.Equal(rt, asked, wire.count(kmsg.DescribeConfigs), "the broker refused a size")
	})
}

// The broker confirms Bytes: it takes the same records as one record batch.
func TestBatchOfSmallMessagesFillsItsLimit(t *testing.T) {
	t.Parallel()
	limits, topics := topicsWithLimits(t)
	for _, limit := range limits {
		tp := topics[limit]
		pub := tp.publisher()
		batch, err := pub.NewBatch(t.Context(), tp.name)
		require.NoError(t, err)
		require.Zero(t, batch.Bytes())
		msg := message.NewMessage(uniqueName(), make([]byte, 100))
		for added := true; added; {
			added, err = batch.TryAdd(msg)
			require.NoError(t, err)
		}
		require.GreaterOrEqual(t, batch.Bytes(), limit*9/10)
		require.NoError(t, pub.PublishBatch(t.Context(), batch))
		tp.requireEnds(millrace.PartitionOffset{0: int64(batch.Len())})

		require.True(t, tp.takesAsOneBatch(msg, batch.Len()))
		require.False(t, tp.takesAsOneBatch(msg, batch.Len()*10/9+1), "the batch was under 90% of the limit")
	}
}

// takesAsOneBatch asks the broker itself, with n copies of msg's record.
func (tp *topic) takesAsOneBatch(msg *message.Message, n int, key ...byte) bool {
	tp.t.Helper()
	marshalled, err := millrace.DefaultMarshaler{}.Marshal(tp.name, msg)
	require.NoError(tp.t, err)
	now := time.Now()
	batch := &sarama.RecordBatch{Version: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, LastOffsetDelta: int32(n - 1), FirstTimestamp: now, MaxTimestamp: now}
	for i := range n {
		record := &sarama.Record{OffsetDelta: int64(i), Key: key, Value: msg.Payload}
		for _, header := range marshalled.Headers {
			record.Headers = append(record.Headers, &header)
		}
		batch.Records = append(batch.Records, record)
	}
	request := &sarama.ProduceRequest{Version: 7, RequiredAcks: sarama.WaitForAll, Timeout: 10_000}
	request.AddBatch(tp.name, 0, batch)
	leader, err := tp.client.Leader(tp.name, 0)
	require.NoError(tp.t, err)
	response, err := leader.Produce(request)
	require.NoError(tp.t, err)
	code := response.GetBlock(tp.name, 0).Err
	require.Contains(tp.t, []sarama.KError{sarama.ErrNoError, sarama.ErrMessageSizeTooLarge}, code)
	return code == sarama.ErrNoError
}

func TestWeRefuseARecordExactlyIfTheBrokerDoes(t *testing.T) {
	t.Parallel()
	limits, topics := topicsWithLimits(t)
	pub := topics[limits[0]].publisher()

	rapid.Check(t, func(rt *rapid.T) {
		limit := rapid.SampledFrom(limits).Draw(rt, "limit")
		tp := topics[limit]
		msg := drawMessage(rt, 0)
		millrace.SetKey(msg, nil)
		key := make([]byte, rapid.IntRange(0, 70).Draw(rt, "key size"))
		zeros := make([]byte, limit)
		withSize := func(size int) (bare, keyed *message.Message) {
			bare = msg.Copy()
			bare.Payload = zeros[:size]
			keyed = bare.Copy()
			millrace.SetKey(keyed, key)
			return bare, keyed
		}

		batch, err := pub.NewBatch(t.Context(), tp.name)
		require.NoError(rt, err)
		tooLarge := sort.Search(limit, func(size int) bool {
			_, keyed := withSize(size)
			_, err := batch.TryAdd(keyed)
			return errors.Is(err, millrace.ErrMessageTooLarge)
		})

		_, largest := withSize(tooLarge - 1)
		require.NoError(rt, pub.Publish(tp.name, largest))
		bare, keyed := withSize(tooLarge)
		require.ErrorIs(rt, pub.Publish(tp.name, keyed), millrace.ErrMessageTooLarge)
		require.False(rt, tp.takesAsOneBatch(bare, 1, key...))
	})
}

func TestTryAddTellsFullFromTooLargeFromUnmarshallable(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1, limitOf(10_000))
	pub := tp.publisher()
	batch, err := pub.NewBatch(t.Context(), tp.name)
	require.NoError(t, err)
	require.NoError(t, pub.PublishBatch(t.Context(), batch))

	added, err := batch.TryAdd(message.NewMessage("fits", make([]byte, 6000)))
	require.True(t, added)
	require.NoError(t, err)
	bytes := batch.Bytes()

	added, err = batch.TryAdd(message.NewMessage("no room", make([]byte, 6000)))
	require.False(t, added)
	require.NoError(t, err)

	added, err = batch.TryAdd(message.NewMessage("never", make([]byte, 10_000)))
	require.False(t, added)
	require.ErrorIs(t, err, millrace.ErrMessageTooLarge)
	require.ErrorContains(t, err, "the limit is 10000")

	added, err = batch.TryAdd(&message.Message{Metadata: message.Metadata{millrace.UUIDHeaderKey: "x"}})
	require.False(t, added)
	require.ErrorContains(t, err, "cannot marshal")
	require.NotErrorIs(t, err, millrace.ErrMessageTooLarge)

	require.Equal(t, bytes, batch.Bytes())
	require.NoError(t, pub.PublishBatch(t.Context(), batch))
	require.Equal(t, []string{"fits"}, uuids(tp.written()))
	require.ErrorContains(t, pub.PublishBatch(t.Context(), nil), "NewBatch")
}

func TestManySmallRecordsAreWrittenThoughTheTopicsLimitIsBelowTheClients(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1, limitOf(10_000))
	pub := tp.publisher()
	var callers sync.WaitGroup
	for range 4 { // concurrent calls share batches
		callers.Go(func() { assert.NoError(t, pub.Publish(tp.name, numbered(200, 1000, 0)...)) })
	}
	callers.Wait()
	tp.requireEnds(millrace.PartitionOffset{0: 800})
}

func TestLimitIsAskedAgainWhenItHasChanged(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1, limitOf(100_000))
	var wire *wire
	pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) { wire = tapSarama(c.OverwriteSaramaConfig) })
	large := message.NewMessage("large", make([]byte, 200_000))
	require.ErrorIs(t, pub.Publish(tp.name, large), millrace.ErrMessageTooLarge)

	tp.setLimit(300_000)
	require.NoError(t, pub.Publish(tp.name, large))

	tp.setLimit(10_000)
	require.NoError(t, pub.Publish(tp.name, numbered(200, 1000, 0)...))
	asked := wire.count(kmsg.DescribeConfigs)
	require.NoError(t, pub.Publish(tp.name, numbered(200, 1000, 0)...))
	require.Equal(t, asked, wire.count(kmsg.DescribeConfigs), "refused again")
	require.ErrorIs(t, pub.Publish(tp.name, large), millrace.ErrMessageTooLarge)
	tp.requireEnds(millrace.PartitionOffset{0: 401})
}

func TestRefusedRecordIsNeverSentAgainBehindALaterOneOfItsKey(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1, limitOf(50_000))
	pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) { // fixed batches: 40 records, and then 2
		c.OverwriteSaramaConfig.Producer.Flush.Messages = 40
		c.OverwriteSaramaConfig.Producer.Flush.MaxMessages = 40
		c.OverwriteSaramaConfig.Producer.Flush.Frequency = quiet
	})
	_, err := pub.NewBatch(t.Context(), tp.name)
	require.NoError(t, err)
	tp.setLimit(10_000)

	msgs := numbered(42, 1000, 4)
	for i := 0; i < len(msgs); i += 4 {
		millrace.SetKey(msgs[i], []byte{})
	}
	err = pub.Publish(tp.name, msgs...)
	require.ErrorContains(t, err, "a later message of its key is already written")
	written := tp.written()
	requireKeysInOrder(t, written)
	require.Len(t, written, 22, "the other two keys, and the last batch")
	require.ElementsMatch(t, uuids(msgs), append(uuids(written), failures(t, err)...))
}

func TestLimitFallsBackToSaramasIfTheBrokerWillNotTell(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1, limitOf(10_000))
	tp.hideSettings()
	var wire *wire
	pub, logs := tp.publisherWith(func(c *millrace.PublisherConfig) {
		c.OverwriteSaramaConfig.Producer.MaxMessageBytes = 100_000
		wire = tapSarama(c.OverwriteSaramaConfig)
	})
	for range 2 {
		batch, err := pub.NewBatch(t.Context(), tp.name)
		require.NoError(t, err)
		require.Equal(t, 100_000, batch.MaxBytes())
	}

	// Each refusal halves what it packs, until there is none.
	calls := 0
	for asked := -1; asked != wire.count(kmsg.DescribeConfigs); calls++ {
		require.Less(t, calls, 6)
		asked = wire.count(kmsg.DescribeConfigs)
		require.NoError(t, pub.Publish(tp.name, numbered(200, 1000, 0)...))
	}
	require.ErrorIs(t, pub.Publish(tp.name, numbered(1, 20_000, 0)...), millrace.ErrMessageTooLarge)
	tp.requireEnds(millrace.PartitionOffset{0: int64(200 * calls)})
	require.Len(t, logs.matching("max.message.bytes"), 1)
}

func TestBatchThatManyCallsShareIsLearntFromOnce(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1, limitOf(100_000))
	tp.hideSettings()
	var wire *wire
	pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) {
		c.OverwriteSaramaConfig.Producer.Flush.Frequency = 100 * time.Millisecond
		wire = tapSarama(c.OverwriteSaramaConfig)
	})
	var callers sync.WaitGroup
	for range 64 {
		callers.Go(func() { assert.NoError(t, pub.Publish(tp.name, numbered(1, 10_000, 0)...)) })
	}
	callers.Wait()

	before := wire.count(kmsg.Produce)
	require.NoError(t, pub.Publish(tp.name, numbered(500, 1, 0)...))
	require.Less(t, wire.count(kmsg.Produce)-before, 50)
}

func TestRecordThatFitsOnceCompressedIsPublished(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1, limitOf(10_000))
	pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) {
		c.OverwriteSaramaConfig.Producer.Compression = sarama.CompressionZSTD
	})
	require.NoError(t, pub.Publish(tp.name, numbered(3, 100_000, 1)...))
	require.Equal(t, []string{"0", "1", "2"}, uuids(tp.written()))
}
