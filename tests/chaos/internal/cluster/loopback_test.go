package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// It only parses: nothing is dialled.
func TestOnlyLoopbackAddressesPass(t *testing.T) {
	for _, address := range []string{"127.0.0.1:19092", "[::1]:19092"} {
		assert.NoError(t, requireLoopback(address))
	}
	for _, address := range []string{"192.0.2.1:9092", "0.0.0.0:9092", "kafka.invalid:9092", "127.0.0.1", ""} {
		assert.ErrorContains(t, requireLoopback(address), "not a loopback address")
	}
}
