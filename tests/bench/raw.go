package main

import (
	"context"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// The raw clients are the ceiling: they join no group, commit nothing and make no
// message. They keep partition order, and count in runs so as not to share a counter.

const rawSaramaName = "raw sarama"

func rawSarama(_ context.Context, p *pass) error {
	consumer, err := sarama.NewConsumer(p.order.Brokers, nil)
	if err != nil {
		return err
	}
	var readers errgroup.Group
	for partition := range int32(p.partitions) {
		readers.Go(func() error {
			pc, err := consumer.ConsumePartition(p.order.Topic, partition, p.initial())
			if err != nil {
				return err
			}
			records, plain, run := pc.Messages(), p.plain(), 0
			for record := range records {
				if !plain {
					if err := p.handle(record.Value); err != nil {
						return err
					}
				} else if run++; run == 256 || len(records) == 0 {
					p.begin()
					p.count(run)
					run = 0
				}
			}
			return nil
		})
	}
	return readers.Wait()
}

func rawFranz(ctx context.Context, p *pass) error {
	start := kgo.NewOffset().AtStart()
	if p.pace > 0 {
		start = start.AtEnd()
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(p.order.Brokers...), kgo.ConsumeTopics(p.order.Topic), kgo.ConsumeResetOffset(start))
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		if p.plain() {
			p.begin()
			p.count(fetches.NumRecords())
			continue
		}
		var partitions errgroup.Group
		fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
			partitions.Go(func() error {
				for _, record := range partition.Records {
					if err := p.handle(record.Value); err != nil {
						return err
					}
				}
				return nil
			})
		})
		if err := partitions.Wait(); err != nil {
			return err
		}
	}
}
