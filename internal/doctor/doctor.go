// Package doctor judges a snapshot of a cluster's DNS. Each check has a file of its own.
package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

type exam struct {
	*survey.Snapshot
	kubectlWords   []string
	unreadKubelets map[string]error // by node
}

// Diagnose runs every check. kubectl is how the commands in fixes begin.
func Diagnose(snapshot *survey.Snapshot, kubectl []string) finding.Report {
	e := exam{snapshot, kubectl, map[string]error{}}
	var findings []finding.Finding
	for _, r := range e.inspected() {
		own := slices.Concat(e.corefileFaults(r), e.loops(r), e.missingUpstreams(r), e.failingUpstreams(r), e.apiSync(r), e.staleAnswers(r))
		findings = slices.Concat(findings, own, e.apiFallback(r), e.missingPermissions(r), e.notReady(r, own))
	}
	findings = slices.Concat(findings, e.endpoints(), e.colocated(), e.disruptionBudget(), e.daemonSets(), e.volumes(), e.kubeadmUpgrade(), e.skippedReads())
	title := "DNS Service " + e.Namespace + "/" + e.ServiceName
	if service := e.Service.Value; service != nil {
		title += " (" + strings.Join(service.Spec.ClusterIPs, ", ") + ")"
	}
	return finding.Report{Title: title, Table: e.table(), Findings: finding.Sorted(findings)}
}

// inspected returns the replicas that run CoreDNS.
func (e exam) inspected() []*survey.Replica {
	return slices.DeleteFunc(slices.Clone(e.Replicas), func(r *survey.Replica) bool { return r.Container == nil })
}

func (e exam) kubectl(args ...string) string {
	return finding.Command(slices.Concat(e.kubectlWords, args)...)
}

// kubectlHere works in the DNS namespace.
func (e exam) kubectlHere(args ...string) string {
	return e.kubectl(append([]string{"-n", e.Namespace}, args...)...)
}

func (e exam) recreate(r *survey.Replica) string { return e.kubectlHere("delete", "pod", r.Pod.Name) }

func (e exam) serviceObject() string { return "Service " + e.Namespace + "/" + e.ServiceName }

func podObject(pod *corev1.Pod) string { return "Pod " + pod.Namespace + "/" + pod.Name }

// workload returns the pod's Deployment or DaemonSet as kubectl names it, or else the pod.
func workload(pod *corev1.Pod) string {
	owner := metav1.GetControllerOf(pod)
	if owner == nil {
		return "pod/" + pod.Name
	}
	if name, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); hashed && owner.Kind == "ReplicaSet" {
		return "deployment/" + name
	}
	return strings.ToLower(owner.Kind) + "/" + owner.Name
}

// podsOn lists what runs on a node, which includes its kube-proxy and network plugin.
func (e exam) podsOn(node string) string {
	return e.kubectl("get", "pods", "-A", "-o", "wide", "--field-selector", "spec.nodeName="+node)
}

func (e exam) age(when time.Time) time.Duration { return max(0, e.Now.Sub(when)).Round(time.Second) }

func (e exam) quoteLog(line survey.Line) string {
	return fmt.Sprintf("log, %s ago: %s", e.age(line.Time), finding.Excerpt(line.Text))
}

func eventTime(event *corev1.Event) time.Time {
	times := []time.Time{event.CreationTimestamp.Time, event.LastTimestamp.Time, event.EventTime.Time}
	if event.Series != nil {
		times = append(times, event.Series.LastObservedTime.Time)
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

// lastEvent returns the newest event that matches, or nil.
func lastEvent(events []corev1.Event, matches func(*corev1.Event) bool) *corev1.Event {
	var last *corev1.Event
	for i := range events {
		if event := &events[i]; matches(event) && (last == nil || eventTime(event).After(eventTime(last))) {
			last = event
		}
	}
	return last
}

func (e exam) quoteEvent(event *corev1.Event) string {
	return fmt.Sprintf("event %s, %s ago: %s", event.Reason, e.age(eventTime(event)), finding.Excerpt(strings.Join(strings.Fields(event.Message), " ")))
}
