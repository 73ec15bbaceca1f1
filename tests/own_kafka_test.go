//go:build ownkafka

// A test whose name ends in OnOwnKafka starts an Apache Kafka node for itself. It needs Java; see docs/testing.md.

package tests

import (
	"context"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// ownKafka is a node that one test may kill, damage or configure.
type ownKafka struct {
	*cluster
	dir string
	env []string
}

// starting keeps two nodes from choosing the same ports, or fetching Kafka at once.
var starting sync.Mutex

// startOwnKafka takes more variables for kafka/cluster.sh, in the form name=value.
func startOwnKafka(t *testing.T, env ...string) *ownKafka {
	t.Helper()
	starting.Lock()
	defer starting.Unlock()
	k := &ownKafka{cluster: &cluster{t: t}, dir: t.TempDir()}
	k.env = append(append(os.Environ(), env...),
		"MILLRACE_KAFKA_DIR="+k.dir, "MILLRACE_KAFKA_PORT="+strconv.Itoa(freePorts(t)), "JDK_JAVA_OPTIONS=-XX:TieredStopAtLevel=1")
	t.Cleanup(func() { k.run("stop") })
	k.cluster = clusterAt(t, k.run("start"))
	return k
}

// run returns what a command of kafka/cluster.sh prints.
func (k *ownKafka) run(args ...string) string {
	k.t.Helper()
	var complaints strings.Builder
	cmd := exec.CommandContext(context.WithoutCancel(k.t.Context()), "kafka/cluster.sh", args...)
	cmd.Env, cmd.Stderr = k.env, &complaints
	out, err := cmd.Output()
	require.NoError(k.t, err, complaints.String())
	return strings.TrimSpace(string(out))
}

// freePorts returns the first of nine. They lie below the range that the system hands out.
func freePorts(t *testing.T) int {
	for {
		first, free := 21000+10*rand.IntN(900), true
		for port := first; port < first+9 && free; port++ {
			listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:"+strconv.Itoa(port))
			if free = err == nil; free {
				require.NoError(t, listener.Close())
			}
		}
		if free {
			return first
		}
	}
}
