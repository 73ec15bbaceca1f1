// Package cluster kills Kafka's nodes, and looks at its topics with a client that shares no code with Millrace.
package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Nodes is the size of the cluster, and the replication of every topic.
const Nodes = 3

// Cluster is one that cluster.sh has started.
type Cluster struct {
	Brokers []string
	script  string
	client  *kgo.Client
}

// Open asks the script for the addresses, so the nodes that it kills are those under test.
func Open(ctx context.Context, script string) (*Cluster, error) {
	c := &Cluster{script: script}
	out, err := c.command(ctx, "brokers")
	if err != nil {
		return nil, err
	}
	c.Brokers = strings.Split(out, ",")
	for _, broker := range c.Brokers {
		if err := requireLoopback(broker); err != nil {
			return nil, err
		}
	}
	if len(c.Brokers) != Nodes {
		return nil, fmt.Errorf("the cluster has %d nodes; start one with %q", len(c.Brokers), script+" start 3")
	}
	if c.client, err = c.connect(); err != nil {
		return nil, err
	}
	return c, nil
}

// Close leaves the cluster running.
func (c *Cluster) Close() { c.client.Close() }

// Crash kills a node, and starts it again after a while. It calls whileDown in between,
// unless that is nil. It starts the node even if ctx ends.
func (c *Cluster) Crash(ctx context.Context, node int, down time.Duration, whileDown func() error) (err error) {
	own, cancel := context.WithTimeout(context.WithoutCancel(ctx), down+3*time.Minute)
	defer cancel()
	if _, err := c.command(own, "kill", strconv.Itoa(node)); err != nil {
		return err
	}
	if whileDown != nil {
		err = whileDown()
	}
	_ = Sleep(ctx, down)
	_, failed := c.command(own, "up", strconv.Itoa(node))
	return errors.Join(err, failed)
}

func (c *Cluster) command(ctx context.Context, args ...string) (string, error) {
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, c.script, args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w %s", cmd, err, bytes.TrimSpace(complaint.Bytes()))
	}
	return string(bytes.TrimSpace(out)), nil
}

func (c *Cluster) connect(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(c.Brokers...), kgo.Dialer(Loopback{}.DialContext))...)
}

// Sleep returns an error if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Retry calls try until it succeeds or ctx ends.
func Retry(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		if ended := Sleep(ctx, 300*time.Millisecond); ended != nil {
			return errors.Join(ended, err)
		}
	}
}
