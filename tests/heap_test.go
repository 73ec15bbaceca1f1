package tests

import (
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

const aloneVariable = "MILLRACE_TEST_ALONE"

// A test that weighs the heap cannot share its process. They mostly wait, so
// these run side by side, each in a process of its own, before the parallel tests begin.
var aloneTests = map[string]func(*testing.T){
	"BacklogOfLargeRecordsStaysNearTheBound/1":            func(t *testing.T) { testBacklogOfLargeRecords(t, models[:2]) },
	"BacklogOfLargeRecordsStaysNearTheBound/2":            func(t *testing.T) { testBacklogOfLargeRecords(t, models[2:]) },
	"BufferedRecordDoesNotPinItsFetch":                    testBufferedRecordDoesNotPinItsFetch,
	"HungHandlersPinFewResponses":                         testHungHandlersPinFewResponses,
	"StuckPartitionGivesUpBufferToNewPartitions":          testStuckPartitionGivesUpBufferToNewPartitions,
	"HalfOfTheKeysStuckNeitherFailsACommitNorFillsMemory": testHalfOfTheKeysStuck,
	"CompressedBacklogStaysNearTheBound":                  testCompressedBacklog,
	"RecordsThatWaitPinNoNeighbours":                      testRecordsThatWaitPinNoNeighbours,
	"StuckKeyInBatchesStaysWithinTheBound":                testStuckKeyInBatchesStaysWithinTheBound,
}

func TestMemoryIsBounded(t *testing.T) {
	if name := os.Getenv(aloneVariable); name != "" {
		aloneTests[name](t)
		return
	}
	var running sync.WaitGroup
	for name := range aloneTests {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestMemoryIsBounded$", "-test.v")
				cmd.Env = append(os.Environ(), aloneVariable+"="+name)
				out, err := cmd.CombinedOutput()
				assert.True(t, err == nil && strings.Contains(string(out), "--- PASS: TestMemoryIsBounded"), "%v\n%s", err, out)
			})
		})
	}
	running.Wait()
}
