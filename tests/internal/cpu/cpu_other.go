//go:build !unix

// Package cpu reads the process's CPU time, for benchmarks.
package cpu

import "time"

// Time needs getrusage, so here it returns 0.
func Time() time.Duration { return 0 }
