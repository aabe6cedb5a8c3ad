// Package steps writes the commands that move a cluster's DNS from stock CoreDNS to the chart, and back. It is pure.
package steps

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

// script is lines for a POSIX shell. What is for the reader is a comment.
type script struct {
	*survey.Setup
	survey.Workloads
	lines []string
}

func newScript(setup *survey.Setup) (*script, error) {
	if err := cmp.Or(setup.Service.Err, setup.Behind.Err); err != nil {
		return nil, fmt.Errorf("cannot read the DNS Service and what is behind it: %w", err)
	} else if stock := setup.Behind.Value.Stock; stock != nil && stock.IsDaemonSet() {
		return nil, fmt.Errorf("%s cannot be scaled: turn it off and on where it is made, and keep the Service %s", stock.Name, setup.ServiceName)
	}
	return &script{Setup: setup, Workloads: setup.Behind.Value}, nil
}

func (s *script) note(format string, args ...any) {
	s.lines = append(s.lines, finding.Clean(finding.Note(format, args...)))
}

func (s *script) command(args ...string) string {
	return finding.Command(append([]string{"kubectl", "-n", s.Namespace}, args...)...)
}

func (s *script) kubectl(args ...string) { s.lines = append(s.lines, s.command(args...)) }

// In returns what is left to do. It scales stock down only once the chart's replicas are ready.
func In(setup *survey.Setup) ([]string, error) {
	s, err := newScript(setup)
	if err != nil {
		return nil, err
	}
	if s.Chart == nil || s.Chart.Ready < max(1, s.Chart.Replicas) {
		s.makeRoom()
		s.note("The chart's replicas are not all ready behind the Service %s. Install it, see helm test pass, and run this again.", s.ServiceName)
		return s.lines, nil
	}
	for _, autoscaler := range s.Autoscalers {
		if *autoscaler.Spec.Replicas > 0 {
			s.note("This autoscaler would scale %s up again.", s.Stock.Name)
			s.scaleAutoscaler(autoscaler, 0)
			s.kubectl("wait", "pods", "--for=delete", "--timeout=2m", "-l", metav1.FormatLabelSelector(autoscaler.Spec.Selector))
		}
	}
	if s.Stock != nil && s.Stock.Replicas > 0 {
		s.stopStock()
	}
	s.keepService()
	if len(s.lines) == 0 {
		s.note("Nothing is left to do.")
	}
	return s.lines, nil
}

// Back returns the way to stock CoreDNS. It is one command, so that a step that fails stops the rest.
func Back(setup *survey.Setup) ([]string, error) {
	s, err := newScript(setup)
	switch {
	case err != nil:
		return nil, err
	case s.Chart == nil:
		return nil, fmt.Errorf("loopguard's chart is not behind the Service %s. To undo an image swap, use kubectl rollout undo", s.ServiceName)
	case survey.IsChart(s.Service.Value.Labels):
		return nil, errors.New("the Service belongs to the chart, and goes with it. Have other DNS ready to install at its address, uninstall with --no-hooks, and install that at once")
	case s.Stock == nil:
		return nil, errors.New("there is no stock CoreDNS to go back to: turn it on in your distribution, and run this again")
	}
	s.listLosses()
	s.note("Fix any forwarding loop first, since stock CoreDNS exits on one.")
	first := len(s.lines)
	if survey.Repels(s.Stock.Pod) {
		s.kubectl("patch", s.Stock.Name, "-p", `{"spec":{"template":{"spec":{"affinity":{"podAntiAffinity":null}}}}}`)
	}
	s.kubectl("scale", s.Stock.Name, fmt.Sprint("--replicas=", max(s.Stock.Replicas, s.Chart.Replicas)))
	s.kubectl("rollout", "status", s.Stock.Name, "--timeout=5m")
	for _, autoscaler := range s.Autoscalers {
		s.scaleAutoscaler(autoscaler, max(1, *autoscaler.Spec.Replicas))
	}
	if prefers := s.Service.Value.Spec.TrafficDistribution; prefers != nil && *prefers == corev1.ServiceTrafficDistributionPreferSameNode {
		s.kubectl("patch", "service/"+s.ServiceName, "-p", `{"spec":{"trafficDistribution":null}}`)
	}
	if owner := s.Chart.Object.Annotations; owner[survey.HelmRelease] != "" {
		s.lines = append(s.lines, finding.Command("helm", "uninstall", owner[survey.HelmRelease], "-n", owner[survey.HelmNamespace]))
	}
	for i := first; i < len(s.lines)-1; i++ {
		s.lines[i] += " &&"
	}
	if s.Chart.Object.Annotations[survey.HelmRelease] == "" {
		s.note("If that has worked, delete the chart's objects with the tool that applied them.")
	}
	return s.lines, nil
}

// makeRoom names a node for stock's new pods, which takes them past the scheduler. Else an old pod would have to
// stop first, perhaps the only one, and Kubernetes 1.34 takes five minutes to notice that its node is free.
func (s *script) makeRoom() {
	if len(s.Repelling) == 0 {
		return
	}
	node, old := s.Repelling[0].Spec.NodeName, []string{"wait", "--for=delete", "--timeout=2m"}
	for _, pod := range s.Repelling {
		if old = append(old, "pod/"+pod.Name); survey.IsReady(&pod) {
			node = pod.Spec.NodeName
		}
	}
	s.note("The pods of %s keep other DNS pods off their nodes. This replaces them without that rule: first on one node, then anywhere.", s.Stock.Name)
	s.kubectl("patch", s.Stock.Name, "-p", fmt.Sprintf(`{"spec":{"strategy":{"type":"RollingUpdate","rollingUpdate":{"maxSurge":1,"maxUnavailable":0}},`+
		`"template":{"spec":{"nodeName":%q,"affinity":{"podAntiAffinity":null}}}}}`, node))
	s.kubectl("rollout", "status", s.Stock.Name)
	s.kubectl(old...)
	s.kubectl("patch", s.Stock.Name, "-p", `{"spec":{"template":{"spec":{"nodeName":null}}}}`)
	s.kubectl("rollout", "status", s.Stock.Name)
}

func (s *script) scaleAutoscaler(autoscaler appsv1.Deployment, replicas int32) {
	s.kubectl("scale", "deployment/"+autoscaler.Name, fmt.Sprint("--replicas=", replicas))
}

func (s *script) stopStock() {
	selector := s.Service.Value.Spec.Selector
	s.note("Only if helm test has passed. The last line takes the stopping pods out of the Service while they still answer.")
	s.kubectl("scale", s.Stock.Name, "--replicas=0")
	stopping := s.command("get", "pods", "-l", labels.Set(selector).String(), "-o", "jsonpath={.items[?(@.metadata.deletionTimestamp)].metadata.name}")
	if keys := slices.Sorted(maps.Keys(selector)); len(keys) > 0 {
		s.lines = append(s.lines, "sleep 1.5", fmt.Sprintf("for pod in $(%s); do %s $pod %s; done", stopping, s.command("label", "pod"), finding.Quote(keys[0]+"-")))
	}
}
