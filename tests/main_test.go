// Package tests holds the black-box tests and benchmarks. They run against the
// cluster in MILLRACE_TEST_BROKERS, or else against kfake.
package tests

import (
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so run more of them than there are cores. The command line overrides these.
	parallel := "32"
	if os.Getenv("MILLRACE_TEST_BROKERS") != "" {
		parallel = "16" // the broker shares the cores
	}
	if err := errors.Join(flag.Set("test.parallel", parallel), flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "50")); err != nil {
		panic(err)
	}
	log.SetOutput(io.Discard) // Watermill's suite is talkative
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"),
		// Watermill's suite stops reading, and so strands the goroutines that merge its subscribers.
		goleak.IgnoreTopFunction("github.com/ThreeDotsLabs/watermill/internal/subscriber.(*multiplier).Subscribe.func2"),
		goleak.IgnoreAnyFunction("github.com/ThreeDotsLabs/watermill/internal/subscriber.(*multiplier).Subscribe.func3"),
		goleak.IgnoreAnyFunction("github.com/ThreeDotsLabs/watermill/pubsub/tests.TestReconnect.func2"),
	)
}
