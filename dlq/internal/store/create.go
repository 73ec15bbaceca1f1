package store

import (
	"strconv"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/statelog"
)

const (
	// usualLimit is Kafka's default for max.message.bytes.
	usualLimit = 1<<20 + 12
	// headroom is for a letter's headers.
	headroom = 64 << 10
)

// choices returns the settings to try for one of the queue's topics, best first. None of
// the choices lets a record expire, unless the cluster's own retention.bytes does.
func choices(k *conn.Client, state bool) []statelog.Settings {
	limit := max(usualLimit, k.Config().Producer.MaxMessageBytes, brokerLimit(k)) + headroom
	size := func(n int) statelog.Settings { return statelog.Settings{"max.message.bytes": strconv.Itoa(n)} }
	if !state {
		return statelog.Combine(statelog.ForEver(), []statelog.Settings{size(limit), {}})
	}
	compacted := []statelog.Settings{
		{"cleanup.policy": "compact", "segment.bytes": strconv.Itoa(max(16<<20, 4*limit))}, // Kafka compacts only a closed segment.
		{"cleanup.policy": "compact"},
	}
	sizes := []statelog.Settings{size(limit + limit/2), size(limit), {}} // An edit is stored in base64, and so is larger than its letter.
	return statelog.Combine(append(compacted, statelog.ForEver()...), sizes)
}

// brokerLimit returns the cluster's default size limit, or 0 if it does not tell.
func brokerLimit(k *conn.Client) int {
	const largest = 128 << 20 // sarama sends no more.
	setting, _ := conn.BrokerSetting(k, "message.max.bytes")
	limit, _ := strconv.Atoi(setting)
	return min(limit, largest)
}
