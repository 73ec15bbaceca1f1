//go:build postgres && unix

package suite

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/inbox"
)

// memberVariable makes the test binary run as a member, whose settings it holds.
const memberVariable = "MILLRACE_TEST_INBOX_MEMBER"

// member is a consumer in a process of its own. A payment's UUID is its account, and its payload the amount.
type member struct {
	Brokers               []string
	Topic, Group, Address string

	Instance  string // makes it a static member
	InBatches bool
	Freezes   bool   // it stops its process within its first transaction
	Acks      string // a file that gets a byte for each message that the inbox has run or skipped
}

func init() {
	settings := os.Getenv(memberVariable)
	if settings == "" {
		return
	}
	go func() { // The pipe is closed when the test's process ends, however that happens.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	var m member
	if err := json.Unmarshal([]byte(settings), &m); err != nil {
		log.Fatal(err)
	}
	log.Fatal(m.run())
}

func (m member) run() error {
	acks, err := os.OpenFile(m.Acks, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	db, err := sql.Open(driverName, m.Address)
	if err != nil {
		return err
	}
	db.SetMaxIdleConns(4)
	box, err := inbox.New(db, inbox.Config{Dialect: dialect})
	if err != nil {
		return err
	}
	config := millrace.SubscriberConfig{
		Brokers: m.Brokers, ConsumerGroup: m.Group, StartAt: millrace.StartOldest(), OverwriteSaramaConfig: millrace.DefaultSaramaSubscriberConfig(),
		ConsumerModel: millrace.KeyConcurrent, MaxInFlight: 4, BatchConsumerConfig: &millrace.BatchConsumerConfig{MaxBatchSize: 10},
	}
	group := &config.OverwriteSaramaConfig.Consumer.Group
	group.InstanceId, group.Heartbeat.Interval = m.Instance, 200*time.Millisecond
	if m.Freezes {
		group.Session.Timeout = 2 * time.Second
	}
	subscriber, err := millrace.NewSubscriber(config, nil)
	if err != nil {
		return err
	}

	count := func(n int, err error) error {
		if err == nil {
			_, err = acks.Write(make([]byte, n))
		}
		return err
	}
	if m.InBatches {
		h := box.BatchMiddleware(each(pay))
		return subscriber.ConsumeBatches(context.Background(), m.Topic, func(ctx context.Context, msgs []*message.Message) error {
			return count(len(msgs), h(ctx, msgs))
		})
	}
	h := through(box, func(msg *message.Message) error {
		if !m.Freezes {
			return pay(msg)
		}
		m.Freezes = false
		return errors.Join(pay(msg), freeze())
	})
	return subscriber.Consume(context.Background(), m.Topic, func(msg *message.Message) error { return count(1, h(msg)) })
}

// freeze stops the process, and returns once it is continued. The stop alone may reach this thread late.
func freeze() error {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	if err := syscall.Kill(os.Getpid(), syscall.SIGSTOP); err != nil {
		return err
	}
	<-continued
	return nil
}

// pay adds to an account, and counts a payment that is not larger than the one before it as out of order.
func pay(msg *message.Message) error {
	tx, _ := inbox.TxFromCtx(msg.Context())
	amount, err := strconv.Atoi(string(msg.Payload))
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(msg.Context(), `INSERT INTO accounts AS a VALUES ($1, $2, $2, 1, 0) ON CONFLICT (name) DO UPDATE
		SET balance = a.balance + $2, last = $2, payments = a.payments + 1, out_of_order = a.out_of_order + (a.last >= $2)::int`, msg.UUID, amount)
	return err
}

func (s *shop) openAccounts() member {
	s.exec(`CREATE TABLE accounts (name TEXT PRIMARY KEY, balance BIGINT, last BIGINT, payments INT, out_of_order INT)`)
	return member{Brokers: s.Addrs(), Topic: s.topic, Group: s.group, Address: s.address, Acks: filepath.Join(s.t.TempDir(), "acks")}
}

// start returns the member's process, and what kills it. The test's end does so too.
func (s *shop) start(m member) (_ *os.Process, kill func()) {
	s.t.Helper()
	settings, err := json.Marshal(m)
	require.NoError(s.t, err)
	cmd := exec.CommandContext(s.t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), memberVariable+"="+string(settings), "GORACE=halt_on_error=1"), os.Stderr
	_, err = cmd.StdinPipe()
	require.NoError(s.t, err)
	require.NoError(s.t, cmd.Start())
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill() // Wait tells if the process had ended by itself.
		_ = cmd.Wait()
		require.Equal(s.t, "signal: killed", cmd.ProcessState.String())
	})
	s.t.Cleanup(kill)
	return cmd.Process, kill
}

func (s *shop) payments() int { return s.number(`SELECT coalesce(sum(payments), 0) FROM accounts`) }

func payment(account string, amount int) *message.Message {
	msg := message.NewMessage(account, []byte(strconv.Itoa(amount)))
	millrace.SetKey(msg, []byte(account))
	return msg
}

func TestSumsAreExactUnderKills(t *testing.T) {
	const kills, wave, accounts = 20, 300, 40
	s := newShop(t, 4)
	model := s.openAccounts()
	var kill [2]func()
	start := func(i int, inBatches bool) {
		m := model
		m.Instance, m.InBatches = fmt.Sprint("member-", i), inBatches
		_, kill[i] = s.start(m)
	}
	start(0, false)
	start(1, true)

	balances := map[string]int{}
	for round := range kills {
		var msgs []*message.Message
		for amount := round*wave + 1; len(msgs) < wave; amount++ {
			account := fmt.Sprint("account-", amount%accounts)
			msgs, balances[account] = append(msgs, payment(account, amount)), balances[account]+amount
		}
		s.Publish(s.topic, msgs...)
		s.await("the members are amid the wave", func() bool { return s.payments() >= round*wave+wave*2/3 })
		kill[round%2]()
		start(round%2, round%3 == 0)
	}
	s.WaitCaughtUp(s.group, s.topic)

	var want []string
	for account, balance := range balances {
		want = append(want, fmt.Sprintf("%s has %d, with 0 out of order", account, balance))
	}
	require.ElementsMatch(t, want, s.texts(`SELECT format('%s has %s, with %s out of order', name, balance, out_of_order) FROM accounts`))
	acks, err := os.Stat(model.Acks)
	require.NoError(t, err)
	require.Greater(t, acks.Size(), int64(kills*wave), "the kills have repeated nothing")
	t.Logf("%d kills turned %d payments into %d acks", kills, s.payments(), acks.Size())
}

func TestFrozenMemberAndItsSuccessorPayOnce(t *testing.T) {
	t.Parallel()
	for name, goOn := range map[string]func(*shop, *os.Process){
		"it wakes": func(s *shop, frozen *os.Process) {
			s.awaitWaiters(1)
			require.NoError(s.t, frozen.Signal(syscall.SIGCONT))
		},
		"the database ends its transaction": nil,
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, 1)
			successor := s.openAccounts()
			first := successor
			if first.Freezes = true; goOn == nil {
				first.Address += "&idle_in_transaction_session_timeout=4s"
			}
			s.Publish(s.topic, payment("account", 5), payment("account", 7))
			frozen, _ := s.start(first)
			s.await("the first member has paid, and not committed", func() bool {
				return s.number(`SELECT count(*) FROM pg_locks WHERE relation = 'accounts'::regclass AND mode = 'RowExclusiveLock'`) > 0
			})
			s.start(successor)
			if goOn != nil {
				goOn(s, frozen)
			}
			s.WaitCaughtUp(s.group, s.topic)
			require.Equal(t, 12, s.number(`SELECT balance FROM accounts WHERE out_of_order = 0`))
		})
	}
}
