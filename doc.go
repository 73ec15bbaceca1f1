// Package millrace is a Kafka Pub/Sub for Watermill with a choice of
// consumption models.
//
// It offers all that watermill-kafka v3 exports, so a program moves over by
// changing one import:
//
//	import kafka "github.com/millrace/millrace"
//
// [SubscriberConfig.ConsumerModel] decides how many messages are in flight.
// [PartitionConcurrent] is the equal of watermill-kafka; [Default] is serial;
// [KeyConcurrent] and [Unordered] go beyond the number of partitions.
//
// A [Subscriber] is one member of its group, however many handlers use it. A handler's
// topic may be a list or a pattern; see [Subscriber.Subscribe].
//
// [SubscriberConfig.Breaker] waits out a dependency that is down. [SubscriberConfig.MaxRate],
// [SubscriberConfig.AdaptiveInFlight], [PauseFor] and [Subscriber.Pause] spare one that is busy.
//
// [Subscriber.Consume] calls a handler without a Router. [AddBatchHandler] and
// [Subscriber.ConsumeBatches] hand over whole batches, and [Checkpoint] commits by hand.
//
// [Subscriber.Snapshot] and [SubscriberConfig.StopAtEnd] read a topic to its end.
// [Publisher.PublishAll] and [Publisher.NewBatch] write in bulk.
//
// Delivery is at least once: an offset is committed only when every record
// before it is acked. A graceful stop or a rebalance lets the messages in
// flight finish, and repeats none that are acked in time.
// [SubscriberConfig.Transactions] makes the outputs of handlers exactly once.
//
// # Other packages
//
//   - [github.com/millrace/millrace/dlq] is the dead-letter queue, for [SubscriberConfig.DeadLetters].
//   - [github.com/millrace/millrace/control] lets an operator pause, limit, skip or rewind a running group, through [SubscriberConfig.Control].
//   - [github.com/millrace/millrace/console] shows dead letters and groups in a browser, and acts on them.
//   - [github.com/millrace/millrace/inbox] makes a message take effect once in an SQL database.
//   - [github.com/millrace/millrace/schemaregistry] shows and edits Avro, Protobuf and JSON Schema payloads as JSON.
//   - [github.com/millrace/millrace/clientconfig] reads brokers, TLS and logins from a client.properties file or the environment.
//   - [github.com/millrace/millrace/mskiam] adds Amazon MSK's IAM login to those.
//   - [github.com/millrace/millrace/metrics] has Prometheus collectors.
//   - [github.com/millrace/millrace/millracetest] runs an embedded broker for your tests.
package millrace
