package check_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// scenarios leaves out the bare ones: the story has dead letters, and no rule asks whether there is a queue.
func scenarios() []workload.Scenario {
	halves := workload.Scenarios(1)
	return slices.DeleteFunc(slices.Concat(halves[:]...), func(s workload.Scenario) bool { return s.Bare })
}

// variants removes from a scenario's name what a story of one topic does not depend on.
var variants = strings.NewReplacer("-per-topic", "", "-list", "", "-pattern", "", "-static", "", "-tuned", "", "-plain", "", "-eager", "", "-cooperative", "")

// verdict is a change to the good story, and the one rule that it breaks, if any.
type verdict struct {
	name   string
	setups string // with spaces between them; empty for all
	change func(*story)
	rule   check.Rule
	detail string
}

// judge takes the rules that cannot hold once those of the verdicts are broken.
func judge(t *testing.T, verdicts []verdict, implied ...check.Rule) {
	t.Helper()
	judgeStories(t, scenarios(), goodStory, verdicts, implied)
}

func judgeStories(t *testing.T, scenarios []workload.Scenario, tell func(workload.Scenario) *story, verdicts []verdict, implied []check.Rule) {
	t.Helper()
	for _, v := range verdicts {
		ran := map[string]bool{}
		for _, scenario := range scenarios {
			// A setup's name also stands for its variant without a Router.
			setup := variants.Replace(scenario.Name)
			named := slices.Contains(strings.Fields(v.setups), strings.TrimSuffix(setup, "-consume")) || slices.Contains(strings.Fields(v.setups), setup)
			if ran[setup] || v.setups != "" && !named {
				continue
			}
			ran[setup] = true
			t.Run(v.name+"/"+setup, func(t *testing.T) {
				s := tell(scenario)
				v.change(s)
				violations := check.History(&s.History).Violations
				if v.rule == "" {
					assert.Empty(t, violations)
					return
				}
				violations = slices.DeleteFunc(violations, func(v check.Violation) bool { return slices.Contains(implied, v.Rule) })
				require.NotEmpty(t, violations)
				assert.Contains(t, violations[0].Detail, v.detail)
				for _, violation := range violations {
					assert.Equal(t, v.rule, violation.Rule, violation.Detail)
				}
			})
		}
		require.NotEmpty(t, ran, v.name)
		for setup := range strings.FieldsSeq(v.setups) {
			require.True(t, ran[setup] || ran[setup+"-consume"], "%s names the unknown setup %s", v.name, setup)
		}
	}
}

func TestGoodHistoryPassesAndIsCounted(t *testing.T) {
	for _, scenario := range scenarios() {
		s := goodStory(scenario)
		s.crash(last, 1)
		s.deliver(2, records-1, after+4000, history.Done)

		report := check.History(&s.History)
		assert.Empty(t, report.Violations, scenario.Name)
		assert.Equal(t, records, report.Messages)
		assert.Equal(t, 2, report.Letters)
		assert.Equal(t, 2, report.Commits)
		assert.Equal(t, map[history.Kind]int{history.Kill: 1}, report.Faults)
		assert.Equal(t, 1, report.FaultRepeats)
		assert.InDelta(t, 1-1/float64(len(s.Deliveries)), report.Strict, 1e-9)
	}
}
