package conn

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/retry"
)

// Lifetime is the time for which some sarama clients may use the network. sarama takes no context,
// so a Lifetime ends their work by closing their sockets.
type Lifetime struct {
	// Config is for those clients. Once the Lifetime has ended, their requests fail and their back-offs end.
	Config *sarama.Config

	ctx    context.Context
	cancel context.CancelCauseFunc
	dialer *dialer
}

// NewLifetime works on a copy of config. The Lifetime lasts until End, or until ctx ends; its cause is then net.ErrClosed.
func NewLifetime(ctx context.Context, config *sarama.Config) *Lifetime {
	l := &Lifetime{dialer: newDialer(config)}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	stop := context.AfterFunc(ctx, func() { l.End(net.ErrClosed) })
	context.AfterFunc(l.ctx, func() { stop() })
	l.dialer.dial = abortable(l.dialer.dial, config.Producer.RequiredAcks != sarama.NoResponse)

	own := *config
	l.dialer.install(&own)
	own.Metadata.Retry.BackoffFunc = l.backoff(own.Metadata.Retry.Backoff, own.Metadata.Retry.BackoffFunc)
	own.Producer.Retry.BackoffFunc = l.backoff(own.Producer.Retry.Backoff, own.Producer.Retry.BackoffFunc)
	own.Producer.Transaction.Retry.BackoffFunc = l.backoff(own.Producer.Transaction.Retry.Backoff, own.Producer.Transaction.Retry.BackoffFunc)
	l.Config = &own
	return l
}

// Context ends with the Lifetime.
func (l *Lifetime) Context() context.Context { return l.ctx }

// Ended reports whether the Lifetime is over.
func (l *Lifetime) Ended() bool { return l.ctx.Err() != nil }

// End closes every socket. Only the first cause counts.
func (l *Lifetime) End(cause error) {
	l.cancel(cause)
	l.dialer.sever()
}

// backoff returns a BackoffFunc that does the sleeping itself, because sarama's sleep cannot be ended.
func (l *Lifetime) backoff(pause time.Duration, pauseFunc func(retries, maxRetries int) time.Duration) func(int, int) time.Duration {
	return func(retries, maxRetries int) time.Duration {
		pause := pause
		if pauseFunc != nil {
			pause = pauseFunc(retries, maxRetries)
		}
		retry.Sleep(pause, l.ctx.Done())
		return 0
	}
}

// abortable makes dial return abortingSockets. answered says that the broker answers every request.
func abortable(dial dialFunc, answered bool) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil || network != "tcp" {
			return conn, err
		}
		return &abortingSocket{Conn: conn, answered: answered}, nil
	}
}

// abortingSocket gives a request up for good when its answer does not come.
type abortingSocket struct {
	net.Conn
	answered bool
	waiting  atomic.Bool // set while nothing has been read since the last write
}

func (s *abortingSocket) Write(data []byte) (int, error) {
	s.waiting.Store(true)
	return s.Conn.Write(data)
}

// Read closes the socket on a timeout. sarama would keep it, wait as long again for two more requests while it
// connects, and fail every later request but a Produce without ever connecting anew.
func (s *abortingSocket) Read(buffer []byte) (int, error) {
	n, err := s.Conn.Read(buffer)
	if n > 0 {
		s.waiting.Store(false)
	}
	if err != nil && errors.Is(err, os.ErrDeadlineExceeded) {
		_ = s.Close()
	}
	return n, err
}

// Close discards what is left of an unanswered request. The kernel would go on
// sending it for minutes, and its records could arrive behind later ones.
func (s *abortingSocket) Close() error {
	if tcp, ok := s.Conn.(*net.TCPConn); ok && s.answered && s.waiting.Load() {
		_ = tcp.SetLinger(0)
	}
	return s.Conn.Close()
}
