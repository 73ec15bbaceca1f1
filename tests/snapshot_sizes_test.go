package tests

import (
	"crypto/rand"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

// A fetch of the size that the first batch has needed would decompress all the others, each time.
func TestSnapshotsFetchesShrinkAgainAfterALargeBatch(t *testing.T) {
	t.Parallel()
	const partitions, batches = 12, 12
	tp := newTopicOfOneBroker(t, partitions)
	settings := producerConfig()
	settings.Producer.Compression = sarama.CompressionZSTD
	producer, err := sarama.NewSyncProducer(tp.brokers, settings)
	require.NoError(t, err)
	noise, text := make([]byte, 200_000), []byte(strings.Repeat(`{"status":"paid","n":1},`, 20_000))
	_, _ = rand.Read(noise)
	for i := range batches {
		value := text
		if i == 0 {
			value = noise
		}
		for partition := range int32(partitions) {
			_, _, err := producer.SendMessage(tp.nextRecord(partition, value))
			require.NoError(t, err)
		}
	}
	require.NoError(t, producer.Close())

	var mu sync.Mutex
	last := map[int32]int32{}
	tp.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		mu.Lock()
		defer mu.Unlock()
		for _, asked := range request.(*kmsg.FetchRequest).Topics[0].Partitions {
			last[asked.Partition] = asked.PartitionMaxBytes
		}
		return nil, nil, false
	})
	config := tp.config(plain)
	config.OverwriteSaramaConfig.Consumer.Fetch.Default = 400_000
	release := tap(&config).hold(kmsg.Fetch)
	snapshot := tp.snapshot(config, millrace.SnapshotOptions{})
	time.AfterFunc(quiet, release)
	require.Len(t, readToEnd(t, snapshot), partitions*batches)

	mu.Lock()
	defer mu.Unlock()
	for partition, size := range last {
		require.Less(t, size, int32(16<<10), "partition %d of %v", partition, last)
	}
}
