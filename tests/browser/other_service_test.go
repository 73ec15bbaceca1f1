package browser

import (
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
)

// letter is a dead letter that another service parked a day ago. It can hold what the shop's own service would never write.
type letter struct{ key, value, headerName, headerValue, failure, group, handler, source string }

// writeLetter writes to the queue's topic, in the format of docs/dead-letter-format.md.
func (s *shop) writeLetter(letters ...letter) {
	s.t.Helper()
	config := sarama.NewConfig()
	config.Producer.Return.Successes, config.Producer.MaxMessageBytes = true, largestRecord
	producer, err := sarama.NewSyncProducer(s.Addrs(), config)
	require.NoError(s.t, err)
	defer func() { require.NoError(s.t, producer.Close()) }()

	var records []*sarama.ProducerMessage
	for _, l := range letters {
		record := &sarama.ProducerMessage{Topic: deadLetters, Key: sarama.StringEncoder(l.key), Value: sarama.StringEncoder(l.value)}
		for _, header := range [][2]string{
			{l.headerName, l.headerValue}, {"millrace-dlq-version", "1"}, {"millrace-dlq-error", l.failure},
			{"millrace-dlq-group", l.group}, {"millrace-dlq-handler", l.handler}, {"millrace-dlq-topic", l.source},
			{"millrace-dlq-failed-at", time.Now().Add(-24 * time.Hour).Format(time.RFC3339)},
		} {
			if header[1] != "" {
				record.Headers = append(record.Headers, sarama.RecordHeader{Key: []byte(header[0]), Value: []byte(header[1])})
			}
		}
		records = append(records, record)
	}
	require.NoError(s.t, producer.SendMessages(records))
}
