//go:build unix

package tests

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// cpuTime returns what the process has used so far.
func cpuTime(t testing.TB) time.Duration {
	var usage syscall.Rusage
	assert.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
