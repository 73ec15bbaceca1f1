package dlq

import (
	"errors"
	"fmt"
	"math"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/dlq/internal/store"
	"github.com/millrace/millrace/internal/check"
)

// ProcessOptions says how Process runs entries. Its callbacks run one at a time, on the caller's goroutine.
type ProcessOptions struct {
	// Edit returns the record to use, of which the key, value and headers count; it may change
	// and return the entry's. A nil record keeps the parked one, ErrIgnore resolves the entry,
	// and another error stops Process. The edit is for this run only. It is also called in a dry run.
	Edit func(Entry) (*sarama.ConsumerMessage, error)

	// Handler runs each entry here, once, instead of in the consumer that failed. An error,
	// a nack or a panic leaves the entry pending, with that error.
	Handler message.NoPublishHandlerFunc

	// ToTopic republishes each record to a topic that exists, instead. Every group that reads the topic
	// sees it. Entries that several groups made of one record are written once. A record goes to its key's
	// partition, or in its source topic to the one that it was in, without the headers that its dead letter's
	// writer has added. docs/republishing.md has the details.
	ToTopic string

	// ToSource is ToTopic with each entry's own source topic. An entry whose source is
	// unknown is left, and named in an error after the others are done.
	ToSource bool

	// KeepTimestamp gives a republished record the timestamp of Entry.Record, and not the present time.
	// Kafka's retention counts from that timestamp, so a record that is older may be deleted before it is read.
	KeepTimestamp bool

	// By and Reason go into the History, as in IgnoreOptions.
	By, Reason string

	// DryRun only counts the matches, and changes nothing.
	DryRun bool

	// Wait returns only once each replay has an outcome, which needs its consumer to
	// run; give the context a deadline. Handler, ToTopic and ToSource always wait.
	Wait bool

	// Rate is the most entries a second. Zero means no limit. For replays it paces the
	// requests: those that pile up while a consumer is down run at its own speed.
	Rate float64

	// MaxFailures stops Process with an error once that many have failed, and leaves the
	// rest as they were. It implies Wait, and no more replays are under way than may yet fail. Zero means no limit.
	MaxFailures int

	// OnProgress gets the counts so far: first when the matches are known, then as they change.
	OnProgress func(Result)
}

func (o ProcessOptions) replays() bool { return o.Handler == nil && !o.republishes() }

func (o ProcessOptions) republishes() bool { return o.ToTopic != "" || o.ToSource }

// destination returns the topic that a record of a source topic is republished to, or "" if there is none.
func (o ProcessOptions) destination(source string) string {
	if o.ToSource {
		return source
	}
	return o.ToTopic
}

func (o ProcessOptions) validate(queue string) error {
	switch {
	case o.Handler != nil && o.ToTopic != "":
		return errors.New("invalid ProcessOptions: set Handler or ToTopic, not both")
	case o.ToSource && (o.Handler != nil || o.ToTopic != ""):
		return errors.New("invalid ProcessOptions: ToSource goes with neither Handler nor ToTopic")
	case o.KeepTimestamp && !o.republishes():
		return errors.New("invalid ProcessOptions: KeepTimestamp needs ToTopic or ToSource")
	case o.ToTopic == queue || o.ToTopic == queue+store.StateSuffix:
		return fmt.Errorf("invalid ToTopic %q: it is the queue's own", o.ToTopic)
	case o.Rate < 0 || math.IsNaN(o.Rate):
		return fmt.Errorf("invalid Rate: %v is not a number of entries a second; use 0 for no limit", o.Rate)
	}
	if err := check.Topic(o.ToTopic); err != nil && o.ToTopic != "" {
		return fmt.Errorf("invalid ToTopic %q: %w", o.ToTopic, err)
	}
	return check.NotNegative("MaxFailures", o.MaxFailures)
}
