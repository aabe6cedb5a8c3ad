// Package doctor judges a snapshot of a cluster's DNS. analyzer.go says what a check is.
package doctor

import (
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

type exam struct {
	*survey.Snapshot
	kubectlWords []string
	// serving has the pods that are Ready and have no error. It is filled in before any finding is worded.
	serving map[string]bool
}

func newExam(snapshot *survey.Snapshot, kubectl []string) exam {
	return exam{snapshot, kubectl, map[string]bool{}}
}

// Diagnose runs every analyzer. kubectl is how the commands in fixes begin.
func Diagnose(snapshot *survey.Snapshot, kubectl []string) finding.Report {
	e := newExam(snapshot, kubectl)
	title := "DNS Service " + e.Namespace + "/" + e.ServiceName
	if service := e.Service.Value; service != nil {
		title += " (" + strings.Join(service.Spec.ClusterIPs, ", ") + ")"
	}
	return finding.Report{Title: title, Table: e.table(), Findings: finding.Sorted(append(analyze(e), e.skippedChecks()...)), Scope: e.scope()}
}

// inspected returns the replicas that run CoreDNS.
func (e exam) inspected() []*survey.Replica {
	return slices.DeleteFunc(slices.Clone(e.Replicas), func(r *survey.Replica) bool { return r.Container == nil })
}

func (e exam) serviceObject() string { return "Service " + e.Namespace + "/" + e.ServiceName }

func (e exam) kubectl(args ...string) string {
	return finding.Command(slices.Concat(e.kubectlWords, args)...)
}

// kubectlHere works in the DNS namespace.
func (e exam) kubectlHere(args ...string) string {
	return e.kubectl(append([]string{"-n", e.Namespace}, args...)...)
}

// podsOn lists what runs on a node, which includes its kube-proxy and network plugin.
func (e exam) podsOn(node string) string {
	return e.kubectl("get", "pods", "-A", "-o", "wide", "--field-selector", "spec.nodeName="+node)
}

func (e exam) logsOf(r *survey.Replica) string {
	return e.kubectlHere("logs", r.Pod.Name, "-c", r.Container.Name)
}
