package doctor

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

// everyReplica repeats for each replica what a test does to the first.
func (c cluster) everyReplica(cause func(c cluster)) {
	for _, c.first = range c.Replicas {
		cause(c)
	}
}

func TestOneFaultIsOneFinding(t *testing.T) {
	runScenarios(t, map[string]scenario{
		"the same loop": {func(c cluster) { c.everyReplica(func(c cluster) { c.crash(fatalLine) }) }, []string{"error forward-loop"},
			[]string{"] Deployment kube-system/coredns\n  Forwarding loop on nodes n1, n2:", "pods a, b;", "# On nodes n1, n2:\n", "delete pod a b\n"}},
		"with a file of its own on each node": {func(c cluster) {
			c.everyReplica(func(c cluster) { c.log(0, timedOut("a.test.", "10.96.0.10:53")) })
			c.Kubelets.Value[1].ResolvConf = new("/etc/other.conf")
		}, []string{"error forward-loop"}, []string{"# On node n1:\n", "# On node n2:\n", "10.96.0.10 /etc/other.conf"}},
		"different causes": {func(c cluster) {
			c.crash(fatalLine)
			c.first = c.Replicas[1]
			c.log(0, timedOut("a.test.", "10.96.0.10:53"))
		}, []string{"error forward-loop", "error forward-loop"}, nil},
		"the same failed read": {func(c cluster) {
			for _, r := range c.Replicas {
				r.Log = survey.Read[survey.Log]{Err: errors.New(`pods "` + r.Pod.Name + `" is forbidden`)}
			}
		}, []string{"warning check-skipped"}, []string{"get pods/log in namespace kube-system", "forwarding loops"}},
	})
}

func TestSkippedChecksFollowFromTheDeclarations(t *testing.T) {
	runScenarios(t, map[string]scenario{
		"budgets": {func(c cluster) { c.Budgets.Value, c.Budgets.Err = nil, errors.New("is forbidden") }, []string{"warning check-skipped"},
			[]string{"Not checked: a missing budget, overlapping budgets.", "list poddisruptionbudgets in namespace kube-system"}},
		"a list that was cut short": {func(c cluster) { c.Nodes.Err = survey.ErrTruncated }, []string{"warning check-skipped"}, []string{"!Not checked", "the replicas' placement"}},
		"a pod that has just crashed": {func(c cluster) {
			c.log(0, fatalLine)
			c.first.Metrics.Err, c.first.Answers.Err = errors.New("error forwarding port"), errors.New("error forwarding port")
		}, []string{"error forward-loop"}, []string{"!forwarding port"}},
	})
	for _, in := range inputs {
		assert.True(t, slices.ContainsFunc(analyzers, func(a analyzer) bool { return slices.Contains(slices.Concat(a.needs, a.uses), in) }), "no analyzer reads: %s", in.what)
	}
}

func TestAnAnalyzerSeesOnlyWhatItDeclares(t *testing.T) {
	c := healthy(t)
	view := analyzer{uses: []*input{nodesInput, logInput}}.view(newExam(c.Snapshot, nil))
	assert.Equal(t, c.Nodes, view.Nodes)
	assert.Equal(t, c.first.Log, view.Replicas[0].Log)
	require.ErrorIs(t, view.Budgets.Err, errUndeclared)
	assert.Nil(t, view.Replicas[0].Corefile.Value)
	assert.NotNil(t, c.first.Corefile.Value, "the snapshot itself is as it was")
}

func TestDiagnoseChangesNothing(t *testing.T) {
	broken := func() cluster {
		c := healthy(t)
		c.everyReplica(func(c cluster) { c.crash(fatalLine) })
		return c
	}
	c := broken()
	first := Diagnose(c.Snapshot, []string{"kubectl"})
	assert.Equal(t, first, Diagnose(c.Snapshot, []string{"kubectl"}))
	assert.Equal(t, broken().Pods, c.Pods)
}
