package tests

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/metrics"
)

// keptNames lists the names that scripts and dashboards depend on, one a line, each after its kind.
const keptNames = "testdata/kept-names.txt"

// requireKept fails unless present is just what the list has of one kind.
func requireKept(t *testing.T, kind string, present []string) {
	t.Helper()
	var kept []string
	for line := range strings.Lines(readAll(t, keptNames)) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), kind+" "); ok {
			kept = append(kept, name)
		}
	}
	for _, name := range kept {
		assert.True(t, slices.Contains(present, name), "gone, though users depend on it: %s %s", kind, name)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(present))) {
		assert.True(t, slices.Contains(kept, name), "new, so add it to tests/%s: %s %s", keptNames, kind, name)
	}
}

func TestCommandsAndFlagsAreKept(t *testing.T) {
	t.Parallel()
	var commands, flags []string
	flagLine := regexp.MustCompile(`^(?:(-\w), )?(--[\w-]+)( \S)?`)
	var visit func(path ...string)
	visit = func(path ...string) {
		status, help, stderr := runCommand(t.Context(), slices.Concat(path[1:], []string{"--help"})...)
		require.Zero(t, status, stderr)
		command := strings.Join(path, " ")
		commands = append(commands, command)
		for _, line := range helpSection(help, "Aliases:") {
			for alias := range strings.SplitSeq(line, ", ") {
				commands = append(commands, strings.Join(path[:len(path)-1], " ")+" "+alias)
			}
		}
		for _, line := range slices.Concat(helpSection(help, "Flags:"), helpSection(help, "Global Flags:")) {
			match := flagLine.FindStringSubmatch(line)
			if match == nil {
				continue // The line continues a flag's description.
			}
			short, long, value := match[1], match[2], ""
			if match[3] != "" {
				value = " VALUE"
			}
			flags = append(flags, command+" "+long+value)
			if short != "" {
				flags = append(flags, command+" "+short+value)
			}
		}
		for _, line := range helpSection(help, "Available Commands:") {
			visit(slices.Concat(path, strings.Fields(line)[:1])...)
		}
	}
	visit("millrace")
	requireKept(t, "command", commands)
	requireKept(t, "flag", flags)
}

// helpSection returns the lines between a heading and the next empty line.
func helpSection(help, heading string) (lines []string) {
	_, rest, _ := strings.Cut(help, "\n"+heading+"\n")
	section, _, _ := strings.Cut(rest, "\n\n")
	for line := range strings.Lines(section) {
		lines = append(lines, strings.TrimSpace(line))
	}
	return lines
}

func TestJSONFieldsAreKept(t *testing.T) {
	t.Parallel()
	// One entry awaits a retry and holds the other, so that the fields which may be left out are all there.
	tp := newTopic(t, 1)
	tp.publishKeys("aa")
	q := tp.queue(holdKeys, retrying(time.Hour))
	router := q.serve(tp.config(plain), declining("0/0").handle)
	q.awaitEntries(2)
	require.NoError(t, router.Close())

	var fields []string
	for _, command := range []string{"causes", "summary", "preview", "show 0-0", "show 0-1", "export 0-0", "export 0-1", "process 0-0", "ignore --all --yes", "history", "prune --yes"} {
		args := strings.Fields(command)
		status, stdout, stderr := runCommand(q.ctx(),
			append([]string{"dlq", "--json", "--brokers", strings.Join(tp.brokers, ","), "--topic", q.letters.name}, args...)...)
		require.Zero(t, status, stderr)
		for _, path := range jsonPaths(json.RawMessage(stdout)) {
			fields = append(fields, "millrace dlq "+args[0]+" "+path)
		}
	}
	requireKept(t, "json", append(fields, groupJSONFields(t)...))
}

// groupJSONFields orders its commands so that every list has an element, and every object that may be null is there once.
func groupJSONFields(t *testing.T) (fields []string) {
	tp := newTopic(t, 1)
	tp.publish(2)
	operator, m := tp.steerer(), tp.subscribe(tp.steered(plain))
	m.next().Ack()
	tp.awaitCommits(1)
	run := func(commands ...string) {
		for _, command := range commands {
			for _, path := range jsonPaths(operator.commandJSON(command)) {
				fields = append(fields, "millrace group "+strings.Fields(command)[0]+" "+path)
			}
		}
	}
	run("list", "limit GROUP --rate 9", "resume GROUP", "pause GROUP", "status GROUP")
	m.stop()
	run("skip GROUP TOPIC/0@1 --yes", "rewind GROUP --to 0 --yes", "rewind GROUP --to 1 --dry-run", "skip GROUP TOPIC/0@1 --dry-run", "status GROUP")
	return fields
}

// jsonPaths returns the path of every field in a value, such as "[].headers[].key".
func jsonPaths(value json.RawMessage) (paths []string) {
	var elements []json.RawMessage
	if json.Unmarshal(value, &elements) == nil {
		for _, element := range elements {
			for _, path := range jsonPaths(element) {
				paths = append(paths, "[]"+path)
			}
		}
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(value, &fields) == nil {
		for name, field := range fields {
			paths = append(paths, "."+name)
			for _, path := range jsonPaths(field) {
				paths = append(paths, "."+name+path)
			}
		}
	}
	return paths
}

func TestMetricNamesAndLabelsAreKept(t *testing.T) {
	t.Parallel()
	descriptions := make(chan *prometheus.Desc)
	go func() {
		defer close(descriptions)
		metrics.NewSubscriberCollector().Describe(descriptions)
		metrics.NewQueueCollector().Describe(descriptions)
	}()
	var names []string
	nameAndLabels := regexp.MustCompile(`fqName: "(\w+)".*variableLabels: (\{[\w,]*\})`)
	for description := range descriptions {
		match := nameAndLabels.FindStringSubmatch(description.String())
		if assert.NotNil(t, match, description) {
			names = append(names, match[1]+match[2])
		}
	}
	requireKept(t, "metric", names)

	page := readAll(t, "../docs/operating.md")
	for _, name := range names {
		name, _, _ = strings.Cut(name, "{")
		assert.True(t, strings.Contains(page, "`"+name+"`"), "not in the table of docs/operating.md: %s", name)
	}
}
