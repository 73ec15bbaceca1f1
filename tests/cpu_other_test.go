//go:build !unix

package tests

import (
	"testing"
	"time"
)

func cpuTime(t testing.TB) time.Duration {
	t.Error("this benchmark reads the CPU time through getrusage")
	return 0
}
