package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// obstacle is one thing that keeps a pod off a node.
type obstacle struct {
	text     string
	taint    *corev1.Taint
	selector string // the key of the nodeSelector entry
}

// obstacles asks the scheduler's own matchers what keeps a pod off a node.
func obstacles(spec *corev1.PodSpec, node *corev1.Node) []obstacle {
	var found []obstacle
	if spec.NodeName != "" && spec.NodeName != node.Name {
		found = append(found, obstacle{text: "nodeName is " + spec.NodeName})
	}
	for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		entry := map[string]string{key: spec.NodeSelector[key]}
		if matches, _ := nodeaffinity.NewRequiredNodeAffinity(entry, nil).Match(node); !matches {
			found = append(found, obstacle{text: fmt.Sprintf("nodeSelector %s=%s does not match", key, entry[key]), selector: key})
		}
	}
	if matches, _ := nodeaffinity.NewRequiredNodeAffinity(nil, spec.Affinity).Match(node); !matches {
		found = append(found, obstacle{text: fmt.Sprintf("node affinity (%s) does not match", describeAffinity(spec.Affinity))})
	}
	for i, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !scheduling.TolerationsTolerateTaint(klog.Logger{}, spec.Tolerations, &taint, true) {
			found = append(found, obstacle{text: fmt.Sprintf("taint %s is not tolerated", taint.ToString()), taint: &node.Spec.Taints[i]})
		}
	}
	return found
}

func describeAffinity(affinity *corev1.Affinity) string {
	var terms []string
	for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		var requirements []string
		for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			requirements = append(requirements, strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Key, r.Operator, strings.Join(r.Values, ","))))
		}
		terms = append(terms, strings.Join(requirements, " and "))
	}
	return strings.Join(terms, ", or ")
}
