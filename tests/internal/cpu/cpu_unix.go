//go:build unix

// Package cpu reads the process's CPU time, for benchmarks.
package cpu

import (
	"syscall"
	"time"
)

// Time returns what the process has used so far.
func Time() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
