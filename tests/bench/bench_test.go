package main

import (
	"bytes"
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if os.Getenv(passVariable) != "" { // the driver has started the test's binary as a pass
		main()
		return
	}
	os.Exit(m.Run())
}

func TestRunRewritesItsTablesAndDrawsTheChart(t *testing.T) {
	page := filepath.Join(t.TempDir(), "page.md")
	const before = "Text.\n\n<!-- empty -->\n| old |\n\n<!-- 10ms -->\n\n<!-- publish -->\n| old |\n| old |\n\n<!-- large -->\n| kept |\n"
	require.NoError(t, os.WriteFile(page, []byte(before), 0o600))

	var out bytes.Buffer
	only := "^empty/(watermill-kafka|batch handler|Snapshot|raw .*)$|^10ms/KeyConcurrent 256|^publish/(Publish|raw)"
	require.NoError(t, run(t.Context(), []string{"-brokers=", "-rounds=1", "-shrink=1000", "-only", only, "-doc", page}, &out))

	after, err := os.ReadFile(page)
	require.NoError(t, err)
	require.Regexp(t, `^Text.\n\n<!-- empty -->\n\| \| Messages/s \| To watermill-kafka \| To raw sarama .*\n.*\n\| watermill-kafka \| [1-9]`, string(after))
	require.Contains(t, string(after), "|\n\n<!-- large -->\n| kept |\n")
	require.NotContains(t, string(after), "old")
	require.Contains(t, out.String(), "| raw franz-go |")

	svg, err := os.ReadFile(strings.TrimSuffix(page, ".md") + ".svg")
	require.NoError(t, err)
	var drawn struct {
		Bars []struct{} `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal(svg, &drawn))
	require.Len(t, drawn.Bars, 1+5+1+3, "the background, and each contender")
}

func TestRelayIsComparedAtDefaultAndAtEqualSettings(t *testing.T) {
	var out bytes.Buffer
	require.NoError(t, run(t.Context(), []string{"-brokers=", "-rounds=1", "-shrink=1000", "-only", "^relay/(watermill|Partition)"}, &out))
	require.Contains(t, out.String(), "| To watermill-kafka | At equal settings |")
	require.Regexp(t, `\| watermill-kafka, acks=all \| [1-9][^|]* \| [^|]*\) \| 1 \|`, out.String())

	r := results{workload: relayWorkload(), samples: [][]sample{{{Rate: 10}}, {{Rate: 20}}, {{Rate: 90}}, {{Rate: 5}}, {{Rate: 30}}, {{Rate: 80}}}}
	require.Contains(t, r.table(), "| PartitionConcurrent | 20 | 2.00 (2.00–2.00) | 4.00 (4.00–4.00) |")
	require.Contains(t, r.table(), "| PartitionConcurrent, acks=1 | 30 | 3.00 (3.00–3.00) | 3.00 (3.00–3.00) |")
}

func TestGrowMultipliesTheBacklogAndItsTimeLimit(t *testing.T) {
	w := driver{shrink: 2, grow: 10}.resize(workload{records: 100, limit: time.Second})
	require.Equal(t, workload{records: 500, limit: 10 * time.Second}, w)
	require.ErrorContains(t, run(t.Context(), []string{"-grow=0"}, &bytes.Buffer{}), "-grow")
}

func TestRatioPairsTheRoundsAndShowsTheMiddleHalf(t *testing.T) {
	rates := func(all ...float64) (samples []sample) {
		for _, rate := range all {
			samples = append(samples, sample{Rate: rate})
		}
		return samples
	}
	r := results{samples: [][]sample{rates(10, 100, 10, 100, 10), rates(30, 100, 50, 200, 90)}}
	require.Equal(t, "3.00 (2.00–5.00)", r.ratio(1, 0).String())
	require.Equal(t, []string{"0.07", "10", "12.3", "999", "1,230,000"}, []string{grouped(0.068), grouped(9.999), grouped(12.34), grouped(999.4), grouped(1_234_567)})
}

func TestFailingHandlerCountsEachMessageOnce(t *testing.T) {
	p := &pass{workload: workload{handler: handler{failOneIn: 100}}, tries: make([]atomic.Int32, 10_000)}
	payload, failures, successes := make([]byte, 16), 0, 0
	for i := range 3 * len(p.tries) {
		stamp(payload, i%len(p.tries))
		if first, err := p.try(payload); err != nil {
			failures++
		} else if first {
			successes++
		}
	}
	require.Equal(t, len(p.tries), successes)
	require.InDelta(t, 100, failures, 20)
}
