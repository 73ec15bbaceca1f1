package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// rewrite replaces each workload's table, which follows a line of "<!-- name -->". If
// the chart's workloads were run, it draws that too, under the page's name with .svg.
func rewrite(path string, all []results) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	lines := strings.Split(string(content), "\n")
	var missing error
	for _, r := range all {
		marker := "<!-- " + r.name + " -->"
		from := slices.IndexFunc(lines, func(line string) bool { return strings.TrimSpace(line) == marker }) + 1
		if from == 0 {
			missing = errors.Join(missing, fmt.Errorf("%s has no line %s", path, marker))
			continue
		}
		to := from
		for to < len(lines) && strings.HasPrefix(lines[to], "|") {
			to++
		}
		lines = slices.Replace(lines, from, to, strings.Split(strings.TrimSuffix(r.table(), "\n"), "\n")...)
	}
	err = os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o644)
	if svg, ok := chart(all); ok && err == nil {
		err = os.WriteFile(strings.TrimSuffix(path, ".md")+".svg", []byte(svg), 0o644)
	}
	return errors.Join(err, missing)
}
