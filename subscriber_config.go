package millrace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/source"
)

// NoSleep turns off the pause of NackResendSleep, and makes that of ReconnectRetrySleep the shortest.
const NoSleep time.Duration = -1

// SubscriberConfig configures a Subscriber. Only Brokers is required.
type SubscriberConfig struct {
	// Brokers are the host:port addresses to connect to first.
	Brokers []string

	// Unmarshaler turns records into messages. Nil means DefaultMarshaler.
	Unmarshaler Unmarshaler

	// OverwriteSaramaConfig replaces DefaultSaramaSubscriberConfig. NewSubscriber copies it.
	OverwriteSaramaConfig *sarama.Config

	// ConsumerGroup is the group to join. When it is empty, every subscription
	// reads all partitions and commits nothing.
	ConsumerGroup string

	// NackResendSleep is the pause before a nacked message comes again. Zero means 100 ms; see NoSleep.
	NackResendSleep time.Duration

	// MaxNackResendSleep makes that pause double with each nack of a message, with jitter, up to this. Zero keeps it fixed.
	MaxNackResendSleep time.Duration

	// ReconnectRetrySleep is the first pause after a fault. It doubles up to 5 s. Zero means 1 s.
	ReconnectRetrySleep time.Duration

	// InitializeTopicDetails describes the topics that SubscribeInitialize creates.
	InitializeTopicDetails *sarama.TopicDetail

	// DoNotWaitForTopicCreation lets SubscribeInitialize return before the partitions have leaders.
	DoNotWaitForTopicCreation bool

	// WaitForTopicCreationTimeout limits that wait. Zero means 10 s.
	WaitForTopicCreationTimeout time.Duration

	// OTELEnabled gives each delivery, or batch, a "process" span in the trace that its record names, and puts it
	// in the handler's context. It uses OpenTelemetry's global provider and propagator.
	OTELEnabled bool

	// Tracer sees each record as it is fetched. Nil means no tracing.
	Tracer SaramaTracer

	// ConsumerModel decides which messages may be in flight together. The zero
	// value is serial; PartitionConcurrent is the equal of watermill-kafka.
	ConsumerModel ConsumerModel

	// BatchConsumerConfig shapes the batches of the Batch model, and those of a batch handler under
	// KeyConcurrent and Unordered. It is an error with any other model. Nil means its defaults.
	BatchConsumerConfig *BatchConsumerConfig

	// MaxInFlight is the most messages in flight per subscription under KeyConcurrent
	// and Unordered, or the most calls of a batch handler. It is an error with any other model. Zero means 64.
	MaxInFlight int

	// AdaptiveInFlight lets the limit on messages in flight follow the handler's latency and
	// errors, up to MaxInFlight. It is an error with a model other than KeyConcurrent and Unordered.
	AdaptiveInFlight bool

	// MaxRate is the most messages that a subscription gives its handler in a second, evenly spaced. Redeliveries, replays
	// and the dead-letter middleware's retries count, and so does each message of a batch. Zero means no limit.
	MaxRate float64

	// Breaker stops a subscription's intake while its handler keeps failing, as when a database is down. Nil means off.
	Breaker *BreakerConfig

	// StuckAfter is how long a record may be its partition's oldest unfinished one before that is logged, once.
	// Time in a pause does not count. Zero means a minute.
	StuckAfter time.Duration

	// MaxBufferedBytes bounds the unacked records that one subscription holds,
	// in equal shares per partition. Within that, it reads about 2 s ahead of the handler. On top come about one fetch per partition,
	// and up to half as much again in responses that hold large values. A record larger than its share travels alone. Zero means 64 MiB.
	MaxBufferedBytes int

	// DrainTimeout is how long messages in flight may go on, with a live
	// context, after Close, a cancelled Subscribe context or a revoked
	// partition. Zero means 10 s; negative means no drain. In a group it is
	// capped below sarama's Rebalance.Timeout and Net.ReadTimeout.
	DrainTimeout time.Duration

	// CooperativeRebalance keeps the partitions that do not move running through
	// a rebalance. Every member of the group must already offer a cooperative
	// assignor, as Millrace does by default and watermill-kafka does not.
	// Without a ConsumerGroup it has no effect.
	CooperativeRebalance bool

	// StartAt is where a partition begins if the group has no commit for it, or
	// there is no group. The zero value means sarama's Consumer.Offsets.Initial,
	// but the oldest record for Snapshot and StopAtEnd.
	StartAt StartPosition

	// StopAtEnd makes a subscription a job: it delivers what the topic held when
	// Subscribe was called, and closes its channel once all of that is acked, by
	// any member of the group. A Router then ends by itself. See Subscriber.ReachedEnd.
	StopAtEnd bool

	// ManualCheckpoint commits only through Checkpoint: not an ack, a stop or even the start.
	// A restart or a rebalance delivers again all that is after the last checkpoint.
	// Without a ConsumerGroup there is nowhere to commit, and Checkpoint fails.
	ManualCheckpoint bool

	// IdleInterval is how long a handler has nothing in flight before an idle call, and
	// between such calls. A batch handler gets an empty batch; other handlers need OnIdle. Zero means no idle calls.
	IdleInterval time.Duration

	// OnIdle is the idle call for handlers of single messages, per partition, and needs IdleInterval. It never
	// runs beside that partition's messages, which wait for it; under Default, beside
	// none. ctx works for Checkpoint, and ends with the drain. Close waits for it.
	OnIdle func(ctx context.Context, topic string, partition int32)

	// OnUnmarshalError decides about a record that the Unmarshaler rejects. If
	// it returns nil, the record is skipped, with no log line. If it returns an error, or is nil, the record
	// goes to DeadLetters, or else its partition waits and tries again. It may run concurrently for
	// different partitions, and again for the same record. ctx ends with the
	// drain. Close waits for it, so it must not wait for Close.
	OnUnmarshalError func(ctx context.Context, record *sarama.ConsumerMessage, err error) error

	// DeadLetters takes the records that cannot be unmarshalled. In a group, it also
	// makes the Subscriber deliver the replays that Queue.Process asks for.
	DeadLetters DeadLetters

	// Transactions commits the handlers' outputs exactly once, together with their inputs. Nil means at least once.
	Transactions *TransactionConfig

	// Control lets operators see the group, and pause, limit, skip or rewind it while it runs. It needs a ConsumerGroup.
	// The Subscriber joins its group only once it has read their orders. Snapshots are not steered. Nil means off.
	Control Control
}

// DeadLetters is a *dlq.Queue. Do not call or implement its method, which may change.
type DeadLetters interface {
	SubscriberLink() replay.Link
}

// setDefaults fills in the fields that are not set, and replaces with copies what the caller could still change.
func (c *SubscriberConfig) setDefaults() {
	c.Brokers = check.CleanBrokers(c.Brokers)
	if c.Unmarshaler == nil {
		c.Unmarshaler = DefaultMarshaler{}
	}
	if c.OverwriteSaramaConfig == nil {
		c.OverwriteSaramaConfig = DefaultSaramaSubscriberConfig()
	} else {
		c.OverwriteSaramaConfig = ownSaramaConfig(c.OverwriteSaramaConfig)
	}
	if config := c.OverwriteSaramaConfig; config.Consumer.MaxWaitTime >= config.Net.ReadTimeout {
		// A fetch that waits for Fetch.Min bytes would time out before its answer.
		config.Consumer.MaxWaitTime = max(time.Millisecond, config.Net.ReadTimeout/2)
	}
	c.NackResendSleep = cmp.Or(c.NackResendSleep, 100*time.Millisecond)
	c.ReconnectRetrySleep = cmp.Or(c.ReconnectRetrySleep, time.Second)
	c.WaitForTopicCreationTimeout = cmp.Or(c.WaitForTopicCreationTimeout, 10*time.Second)
	c.MaxBufferedBytes = cmp.Or(c.MaxBufferedBytes, 64<<20)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 10*time.Second)
	c.StuckAfter = cmp.Or(c.StuckAfter, time.Minute)
	if c.Breaker != nil {
		c.Breaker = new(c.Breaker.withDefaults())
	}
	if c.Transactions != nil {
		c.Transactions = new(c.Transactions.withDefaults(c.ConsumerGroup))
		c.OverwriteSaramaConfig.Consumer.IsolationLevel = sarama.ReadCommitted
	}

	if c.ConsumerModel.finishesUnordered() {
		c.MaxInFlight = cmp.Or(c.MaxInFlight, 64)
	}
	if c.BatchConsumerConfig != nil {
		c.BatchConsumerConfig = new(*c.BatchConsumerConfig)
	}
}

// Validate returns the error that NewSubscriber would. It names the field at fault.
func (c SubscriberConfig) Validate() error {
	c.setDefaults()
	if err := c.validateTransactions(); err != nil { // before sarama's own check, which would blame the IsolationLevel
		return err
	}
	if err := check.Connection(c.Brokers, c.OverwriteSaramaConfig); err != nil {
		return err
	}
	if err := check.Group(c.ConsumerGroup, c.OverwriteSaramaConfig); err != nil {
		return err
	}
	if err := c.ConsumerModel.validate(); err != nil {
		return fmt.Errorf("invalid ConsumerModel: %w", err)
	}
	if _, err := group.Assignors(c.OverwriteSaramaConfig, c.CooperativeRebalance); err != nil {
		return fmt.Errorf("invalid CooperativeRebalance: %w", err)
	}
	if err := c.validateDeadLetters(); err != nil {
		return fmt.Errorf("invalid DeadLetters: %w", err)
	}
	if err := cmp.Or(
		check.NotNegative("IdleInterval", c.IdleInterval),
		check.NotNegative("MaxInFlight", c.MaxInFlight),
		check.NotNegative("MaxBufferedBytes", c.MaxBufferedBytes),
		check.NotNegative("WaitForTopicCreationTimeout", c.WaitForTopicCreationTimeout),
		c.validateFlow(),
		c.validateControl(),
	); err != nil {
		return err
	}

	if c.OnIdle != nil && c.IdleInterval == 0 {
		return errors.New("invalid OnIdle: it would never be called; set IdleInterval, or remove it")
	}
	if c.OnIdle == nil && c.IdleInterval > 0 && c.ConsumerModel != Batch && c.BatchConsumerConfig == nil {
		return fmt.Errorf("invalid IdleInterval: the %s model would ignore it; set OnIdle, or for a batch handler BatchConsumerConfig, or remove it", c.ConsumerModel)
	}
	if c.MaxInFlight != 0 && !c.ConsumerModel.finishesUnordered() {
		return fmt.Errorf("invalid MaxInFlight: the %s model would ignore it; set ConsumerModel to KeyConcurrent or Unordered, or remove it", c.ConsumerModel)
	}
	return c.validateBatches()
}

func (c SubscriberConfig) validateDeadLetters() error {
	if c.DeadLetters == nil {
		return nil
	}
	switch link := c.DeadLetters.SubscriberLink(); {
	case link == nil:
		return errors.New("the Queue is not from dlq.New")
	case link.HoldsKeys() && c.ConsumerGroup == "":
		return errors.New("its HoldKeys needs a ConsumerGroup")
	case link.HoldsKeys() && (c.ConsumerModel == Batch || c.ConsumerModel == Unordered):
		return fmt.Errorf("its HoldKeys needs a ConsumerModel that runs a key's messages one by one, not %s", c.ConsumerModel)
	}
	return nil
}

// servesReplays reports whether the Subscriber delivers the replays of its dead letters.
func (c *SubscriberConfig) servesReplays() bool { return c.DeadLetters != nil && c.ConsumerGroup != "" }

// decoderConfig returns the settings for making messages of records.
func (c *SubscriberConfig) decoderConfig() deliver.DecoderConfig {
	config := deliver.DecoderConfig{Unmarshaler: c.Unmarshaler, OnUnmarshalError: c.OnUnmarshalError, Traced: c.OTELEnabled}
	if c.DeadLetters != nil {
		config.DeadLetters = c.DeadLetters.SubscriberLink()
	}
	return config
}

// deliverConfig returns the settings for one subscription's deliveries. name is what was given
// to Subscribe as the topic.
func (c *SubscriberConfig) deliverConfig(name string, to receiver) deliver.Config {
	model := c.modelFor(to)
	config := deliver.Config{
		DecoderConfig:    c.decoderConfig(),
		Name:             name,
		Group:            c.ConsumerGroup,
		Handler:          to.handler,
		NackRest:         c.NackResendSleep,
		MaxNackRest:      c.MaxNackResendSleep,
		Flow:             c.flowConfig(to),
		MaxRate:          finiteRate(c.MaxRate),
		SideBySide:       model == PartitionConcurrent || model == Batch && c.batchShape().PerPartition,
		StuckAfter:       c.StuckAfter,
		Steered:          c.Control != nil,
		Logger:           watermill.NopLogger{},
		HoldEnd:          c.StopAtEnd && c.servesReplays(),
		ManualCheckpoint: c.ManualCheckpoint,
	}
	if !to.whole { // a batch handler has one span per batch, and an empty batch as its idle call
		config.MessageSpans = c.OTELEnabled
		config.OnIdle, config.IdleInterval = c.OnIdle, c.IdleInterval
	}
	return config
}

// StartPosition is where reading begins when there is no commit. See SubscriberConfig.StartAt.
type StartPosition struct {
	set bool
	at  source.Position
}

// StartOldest starts at the oldest record.
func StartOldest() StartPosition { return StartPosition{true, source.Position(sarama.OffsetOldest)} }

// StartNewest starts at the topic's end as it is when Subscribe or Snapshot is called.
func StartNewest() StartPosition { return StartPosition{true, source.Position(sarama.OffsetNewest)} }

// StartTime starts each partition at its first record whose timestamp is t or
// later, to the millisecond, or at its end if there is none.
// Later records are all delivered, whatever their timestamps.
func StartTime(t time.Time) StartPosition {
	if t.UnixMilli() <= 0 {
		return StartOldest()
	}
	return StartPosition{true, source.Position(t.UnixMilli())}
}

// resolve returns the position, or for the zero value the default. bounded says that the reading stops at the topic's end.
func (p StartPosition) resolve(config *sarama.Config, bounded bool) source.Position {
	switch {
	case p.set:
		return p.at
	case bounded:
		return StartOldest().at
	default:
		return source.Position(config.Consumer.Offsets.Initial)
	}
}
