// Package conn gives sarama clients whose requests can be interrupted.
//
// sarama takes no context: a request waits for its answer or for
// Net.ReadTimeout. Closing the socket under it is the only way to end it sooner.
package conn

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/sync/singleflight"
)

// Client is a sarama.Client that connects at its first request.
type Client struct {
	sarama.Client
	dialer    *dialer
	seeds     []string
	refreshes singleflight.Group // is keyed by topic

	mu        sync.Mutex
	answers   map[question]*answer        // is for Identify
	spares    map[*sarama.Broker]struct{} // holds what Spare has opened
	addresses []string                    // is what Addresses returns
	seeded    []string                    // holds the addresses that Seed has last set
}

// New returns a Client that works on a copy of config, because sarama writes into it.
func New(brokers []string, config *sarama.Config) (*Client, error) {
	d := newDialer(config)
	own := d.fit(config)
	own.Metadata.SingleFlight = false // See RefreshMetadata.
	client, err := sarama.NewClient(brokers, own)
	if err != nil {
		return nil, err
	}
	return &Client{Client: client, dialer: d, seeds: brokers, answers: map[question]*answer{}, spares: map[*sarama.Broker]struct{}{}}, nil
}

// fit returns a copy of config that dials through d, and does not back off once d is severed.
func (d *dialer) fit(config *sarama.Config) *sarama.Config {
	own := *config
	d.install(&own)
	own.Metadata.Full = false
	pause, pauseFunc := own.Metadata.Retry.Backoff, own.Metadata.Retry.BackoffFunc
	own.Metadata.Retry.BackoffFunc = func(retries, maxRetries int) time.Duration {
		switch {
		case d.severed():
			return 0
		case pauseFunc != nil:
			return pauseFunc(retries, maxRetries)
		default:
			return pause
		}
	}
	return &own
}

// Interrupt fails the requests in progress. Later ones connect again.
func (c *Client) Interrupt() { c.dialer.closeAll() }

// Sever fails the requests in progress and all later ones.
func (c *Client) Sever() {
	c.dialer.sever()
	WakeThrottled(c)
	c.closeSpares()
}

// Release frees the Client. Nothing may be using it any more.
func (c *Client) Release() {
	c.Sever()
	_ = c.Close() // fails only when already closed
}

// Do runs requests, severing the Client if ctx ends first. The error is then ctx's.
func (c *Client) Do(ctx context.Context, requests func() error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	stop := context.AfterFunc(ctx, c.Sever)
	err := requests()
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}
