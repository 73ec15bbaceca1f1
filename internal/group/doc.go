// Package group decides which partitions each subscription of a Subscriber may read.
//
// A [Roster] lists the subscriptions, looks up their topics, and gives each a [Grant] for every partition that it may
// read. Without a consumer group, that is every partition. In a group, the Roster has one member, whatever the number
// of subscriptions, and deals out what the group assigns to that member.
//
// The member sends sarama's join, sync and heartbeat requests itself, and uses sarama's assignors. sarama's
// ConsumerGroup will not do, for these reasons:
//   - Its topics are fixed for a call of Consume, and the next call gives up every partition first.
//     So each handler that came or went would stop all the others.
//   - It gives up the whole session for one topic that is missing or denied.
//   - It tells of no heartbeat that is answered, and sends none during a join. The lease needs both.
//   - As a static member it keeps an id that is fenced, and takes back an assignment for topics that it no longer reads.
package group
