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

func init() {
	register(analyzer{name: "DaemonSets", cluster: exam.daemonSets, uses: []*input{daemonSetsInput, nodesInput, eventsInput}})
}

func (e exam) daemonSets() []finding.Finding {
	var findings []finding.Finding
	done := map[string]bool{}
	for _, named := range e.NamedDaemonSets {
		findings = append(findings, e.misplaced(named)...)
		for _, set := range named.Found.Value {
			done[daemonSetObject(set.DaemonSet)] = true
			findings = append(findings, e.daemonSet(set, true)...)
		}
	}
	for _, set := range e.DaemonSets.Value {
		if !done[daemonSetObject(set.DaemonSet)] {
			findings = append(findings, e.daemonSet(set, isNodeResolver(set.DaemonSet))...)
		}
	}
	return findings
}

func daemonSetObject(set *appsv1.DaemonSet) string {
	return "DaemonSet " + set.Namespace + "/" + set.Name
}

// isNodeResolver recognises the DaemonSet of loopguard's chart.
func isNodeResolver(set *appsv1.DaemonSet) bool {
	return survey.IsChart(set.Labels) && set.Labels["app.kubernetes.io/component"] == "node"
}

func (e exam) misplaced(named survey.NamedDaemonSet) []finding.Finding {
	object := "DaemonSet " + named.Namespace + "/" + named.Name
	if named.Found.Err != nil {
		return []finding.Finding{e.skippedRead(object, "This DaemonSet could not be read, and was not checked.", named.Found.Err, permission{"list daemonsets", wholeCluster})}
	}
	if len(named.Found.Value) == 0 {
		return []finding.Finding{{
			Code: finding.DaemonSetUnscheduled, Severity: finding.Error, Object: object,
			Message: "There is no DaemonSet of this name in any namespace.",
			Fix:     []string{finding.Note("Check the name, and that its manifest was applied to this cluster."), e.kubectl("get", "daemonsets", "-A")},
		}}
	}
	var findings []finding.Finding
	for _, set := range named.Found.Value {
		if set.Namespace != named.Namespace {
			findings = append(findings, finding.Finding{
				Code: finding.DaemonSetUnscheduled, Severity: finding.Info, Object: daemonSetObject(set.DaemonSet),
				Message: fmt.Sprintf("This DaemonSet is in namespace %s, not in %s, and so are its pods.", set.Namespace, named.Namespace),
				Fix:     []string{e.kubectl("-n", set.Namespace, "get", "pods", "-o", "wide", "-l", metav1.FormatLabelSelector(set.Spec.Selector))},
			})
		}
	}
	return findings
}

// coverage sorts the nodes that have no pod of a DaemonSet by why.
type coverage struct {
	covered   int
	obstacles []obstacle
	excluded  map[string][]string // node names, by obstacle text
	waiting   []string            // the scheduler's words about pods that it cannot place
	podless   []*corev1.Node      // nothing excludes these
}

// The DaemonSet controller adds a toleration for each of these to every pod.
var toleratedByDaemons = []corev1.Taint{
	{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoExecute},
	{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute},
	{Key: corev1.TaintNodeDiskPressure, Effect: corev1.TaintEffectNoSchedule},
	{Key: corev1.TaintNodeMemoryPressure, Effect: corev1.TaintEffectNoSchedule},
	{Key: corev1.TaintNodePIDPressure, Effect: corev1.TaintEffectNoSchedule},
	{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule},
}

func tolerate(taint corev1.Taint) corev1.Toleration {
	return corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect}
}

func (e exam) coverageOf(set survey.DaemonSet) coverage {
	spec := set.Spec.Template.Spec.DeepCopy()
	for _, taint := range toleratedByDaemons {
		spec.Tolerations = append(spec.Tolerations, tolerate(taint))
	}
	if spec.HostNetwork {
		spec.Tolerations = append(spec.Tolerations, tolerate(corev1.Taint{Key: corev1.TaintNodeNetworkUnavailable, Effect: corev1.TaintEffectNoSchedule}))
	}
	pods := map[string]*corev1.Pod{}
	for i := range set.Pods.Value {
		if pod := &set.Pods.Value[i]; metav1.IsControlledBy(pod, set.DaemonSet) && (pods[targetNode(pod)] == nil || pod.Spec.NodeName != "") {
			pods[targetNode(pod)] = pod
		}
	}
	c := coverage{excluded: map[string][]string{}}
	for i := range e.Nodes.Value {
		node := &e.Nodes.Value[i]
		if pod := pods[node.Name]; pod != nil {
			if why := unschedulable(pod); why != "" {
				c.waiting = append(c.waiting, fmt.Sprintf("its pod for %s cannot be scheduled: %s", node.Name, finding.Excerpt(why)))
			} else {
				c.covered++
			}
			continue
		}
		found := obstacles(spec, node)
		if len(found) == 0 {
			c.podless = append(c.podless, node)
		}
		for _, o := range found {
			if c.excluded[o.text] == nil {
				c.obstacles = append(c.obstacles, o)
			}
			c.excluded[o.text] = append(c.excluded[o.text], node.Name)
		}
	}
	return c
}

// targetNode is where a daemon pod runs, or the node that the controller has pinned it to.
func targetNode(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if pod.Spec.NodeName == "" && affinity != nil && affinity.NodeAffinity != nil && affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			for _, field := range term.MatchFields {
				if field.Key == metav1.ObjectNameField && len(field.Values) == 1 {
					return field.Values[0]
				}
			}
		}
	}
	return pod.Spec.NodeName
}

func unschedulable(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return condition.Message
		}
	}
	return ""
}

// daemonSet judges mildly unless the DaemonSet is one that matters to the user: many are meant for a few nodes, or none.
func (e exam) daemonSet(set survey.DaemonSet, matters bool) []finding.Finding {
	if set.Pods.Err != nil {
		return []finding.Finding{e.skippedRead("Namespace "+set.Namespace, "The pods of DaemonSets could not be read, so those were not checked.", set.Pods.Err, permission{"list pods", "namespace " + set.Namespace})}
	}
	if len(e.Nodes.Value) == 0 || set.DeletionTimestamp != nil {
		return nil
	}
	c := e.coverageOf(set)
	unobserved := set.Status.ObservedGeneration < set.Generation
	if c.covered == len(e.Nodes.Value) {
		return nil
	}
	f := finding.Finding{
		Code: finding.DaemonSetUnscheduled, Severity: finding.Info, Object: daemonSetObject(set.DaemonSet),
		Message: fmt.Sprintf("This DaemonSet has a pod on only %d of %s.", c.covered, finding.Count(len(e.Nodes.Value), "node")),
	}
	const shown = 8
	for _, o := range c.obstacles[:min(shown, len(c.obstacles))] {
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s: %s", o.text, finding.List(c.excluded[o.text])))
	}
	if len(c.obstacles) > shown {
		f.Evidence = append(f.Evidence, finding.Count(len(c.obstacles)-shown, "further obstacle"))
	}
	f.Fix = e.removeObstacles(set.DaemonSet, c.obstacles)
	if len(c.waiting) > 0 {
		f.Evidence = append(f.Evidence, c.waiting[:min(3, len(c.waiting))]...)
		f.Fix = append(f.Fix, finding.Note("Free the port or the resources that the scheduler names, or ask for less."), e.kubectl("-n", set.Namespace, "edit", "daemonset/"+set.Name))
	}
	if len(c.podless) > 0 || unobserved {
		evidence, fix := e.whyNotCreated(set, c)
		f.Evidence, f.Fix = append(f.Evidence, evidence...), append(f.Fix, fix...)
	}
	byTaint := slices.ContainsFunc(c.obstacles, func(o obstacle) bool {
		return o.taint != nil && !strings.HasPrefix(o.taint.Key, "node-role.kubernetes.io/")
	})
	if c.covered == 0 {
		f.Message = "This DaemonSet has no pod on any node."
	}
	if c.covered == 0 && matters {
		f.Severity = finding.Error
	} else if c.covered == 0 || matters || byTaint || len(c.waiting)+len(c.podless) > 0 {
		f.Severity = finding.Warning
	}
	return []finding.Finding{f}
}

func (e exam) whyNotCreated(set survey.DaemonSet, c coverage) (evidence, fix []string) {
	var names []string
	settled := 0 // nodes that a working controller has surely seen
	for _, node := range c.podless {
		names = append(names, node.Name)
		if e.age(node.CreationTimestamp.Time) > time.Minute {
			settled++
		}
	}
	if len(names) > 0 {
		evidence = []string{"nothing excludes these nodes, yet they have no pod: " + finding.List(names)}
	}
	refusal := lastEvent(set.Events.Value, func(event *corev1.Event) bool {
		return event.InvolvedObject.UID == set.UID && event.Reason == "FailedCreate"
	})
	describe := e.kubectl("-n", set.Namespace, "describe", "daemonset/"+set.Name)
	status := set.Status
	switch {
	case refusal != nil && len(names) > 0:
		return append(evidence, "pod creation is refused: "+e.quoteEvent(refusal)),
			[]string{finding.Note("Remove the cause of the refusal (often a missing ServiceAccount or PriorityClass, a quota, or Pod Security). The controller then tries again."), describe}
	case set.Events.Err != nil && len(names) > 0:
		return append(evidence, "its events, which would show a refusal, could not be read"), []string{describe}
	case status.ObservedGeneration < set.Generation || int(status.DesiredNumberScheduled) < settled:
		return append(evidence, fmt.Sprintf("no controller is acting on it: generation %d, observed %d, %d desired", set.Generation, status.ObservedGeneration, status.DesiredNumberScheduled)),
			[]string{finding.Note("Check that kube-controller-manager runs, and that its --controllers includes daemonset."),
				e.kubectl("-n", "kube-system", "get", "lease", "kube-controller-manager", "-o", "yaml")}
	}
	return evidence, []string{finding.Note("The controller may be about to create them. If this lasts, check that kube-controller-manager runs."), describe}
}

func (e exam) removeObstacles(set *appsv1.DaemonSet, obstacles []obstacle) []string {
	tolerations := slices.Clone(set.Spec.Template.Spec.Tolerations)
	selector := map[string]*string{} // null removes an entry
	other := false
	for _, o := range obstacles {
		switch {
		case o.taint != nil:
			tolerations = appendNew(tolerations, tolerate(*o.taint))
		case o.selector != "":
			selector[o.selector] = nil
		default:
			other = true
		}
	}
	var spec struct {
		NodeSelector map[string]*string  `json:"nodeSelector,omitempty"`
		Tolerations  []corev1.Toleration `json:"tolerations,omitempty"`
	}
	spec.NodeSelector = selector
	if added := len(tolerations) - len(set.Spec.Template.Spec.Tolerations); added > 8 {
		spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	} else if added > 0 {
		spec.Tolerations = tolerations
	}
	var fix []string
	if patch := toJSON(spec); patch != "{}" {
		fix = []string{finding.Note("If it is meant to run on those nodes:"),
			e.kubectl("-n", set.Namespace, "patch", "daemonset/"+set.Name, "-p", podSpecPatch(patch))}
	}
	if other {
		fix = append(fix, finding.Note("If it is meant to run on those nodes, label them to match, or widen its affinity:"), e.kubectl("-n", set.Namespace, "edit", "daemonset/"+set.Name))
	}
	if len(fix) > 0 {
		fix = append(fix, ownerNote(set.ObjectMeta, "")...)
	}
	return fix
}
