package conn

import (
	"context"
	"sync"

	"github.com/IBM/sarama"
)

// Renewable lends a Client to requests, and replaces the Client after a request was given up. Severing the Client is the only
// way to end a request of sarama's, which would otherwise go on to wait for each other broker in turn. It is safe for concurrent use.
type Renewable struct {
	brokers []string
	config  *sarama.Config

	mu      sync.Mutex
	current *lentClient // nil before the first request, and after one was given up
}

type lentClient struct {
	*Client
	users int // guarded by Renewable.mu; being current counts as one
}

// NewRenewable does not connect. Its Clients try each metadata refresh once, since sarama's
// retries would turn a missing topic into a wait.
func NewRenewable(brokers []string, config *sarama.Config) *Renewable {
	own := *config
	own.Metadata.Retry.Max = 0
	return &Renewable{brokers: brokers, config: &own}
}

// Do runs requests as Client.Do does. If ctx ends first, the other requests in progress fail too, and later ones connect anew.
func (r *Renewable) Do(ctx context.Context, requests func(*Client) error) error {
	lent, err := r.lend()
	if err != nil {
		return err
	}
	err = lent.Do(ctx, func() error { return requests(lent.Client) })
	r.giveBack(lent, ctx.Err() != nil)
	return err
}

// Close frees the current Client. No request may follow.
func (r *Renewable) Close() {
	r.mu.Lock()
	last := r.current
	r.current = nil
	r.mu.Unlock()
	if last != nil {
		r.giveBack(last, false)
	}
}

func (r *Renewable) lend() (*lentClient, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == nil {
		fresh, err := New(r.brokers, r.config)
		if err != nil {
			return nil, err
		}
		r.current = &lentClient{Client: fresh, users: 1}
	}
	r.current.users++
	return r.current, nil
}

// giveBack ends one use of a Client. With retire, later requests get a new Client.
func (r *Renewable) giveBack(lent *lentClient, retire bool) {
	r.mu.Lock()
	if retire && r.current == lent {
		r.current = nil
		lent.users--
	}
	lent.users--
	unused := lent.users == 0
	r.mu.Unlock()
	if unused {
		lent.Release()
	}
}
