package doctor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

// Every command that ends a DNS pod is made here, so that none ends the last one that serves.

const surgeFirst = `{"spec":{"strategy":{"type":"RollingUpdate","rollingUpdate":{"maxUnavailable":0,"maxSurge":1}}}}`

// recreate deletes pods that get no queries outright, and one that does only while another is still ready.
func (e exam) recreate(g group) (fix []string) {
	ready := slices.DeleteFunc(slices.Clone(g), func(r *survey.Replica) bool { return !r.Ready() })
	if unready := slices.DeleteFunc(slices.Clone(g), (*survey.Replica).Ready); len(unready) > 0 {
		fix = []string{e.deletePods(unready)}
	}
	if other := e.servingBesides(g); len(ready) == 1 && other != "" {
		return append(fix, e.kubectlHere("wait", "--for=condition=Ready", "pod/"+other)+" && "+e.deletePods(ready))
	}
	for _, workload := range ready.workloads() {
		fix = append(fix, e.roll(workload, "rollout", "restart", workload)...)
	}
	return fix
}

func (e exam) deletePods(g group) string {
	return e.kubectlHere(append([]string{"delete", "pod"}, g.pods()...)...)
}

// servingBesides names a pod outside the group that serves, if there is one.
func (e exam) servingBesides(g group) string {
	for _, r := range e.Replicas {
		if e.serving[r.Pod.Name] && !slices.Contains(g.pods(), r.Pod.Name) {
			return r.Pod.Name
		}
	}
	return ""
}

// change runs a kubectl verb on each of the group's workloads, and says where to make that last. key is the chart's value for it.
func (e exam) change(g group, key, verb string, args ...string) (fix []string) {
	for _, workload := range g.workloads() {
		fix = slices.Concat(fix, e.roll(workload, slices.Concat(strings.Fields(verb), []string{workload}, args)...), e.workloadOwner(workload, key))
	}
	return fix
}

// roll returns a command that replaces a workload's pods, whose successors may never get ready.
func (e exam) roll(workload string, args ...string) []string {
	command := e.kubectlHere(args...)
	switch {
	case !e.couldStopAll(workload):
		return []string{command}
	case strings.HasPrefix(workload, "deployment/"):
		return []string{finding.Note("The first command makes a rollout keep each old replica until a new one is ready."), e.kubectlHere("patch", workload, "-p", surgeFirst) + " &&", "  " + command}
	}
	return append([]string{finding.Note("This stops the last replica that serves, so add another first:")}, proposed(command)...)
}

// couldStopAll reports whether a rollout may end every pod that serves before it has one new pod ready.
func (e exam) couldStopAll(name string) bool {
	ready, serving := 0, 0
	for i := range e.Pods.Value {
		if pod := &e.Pods.Value[i]; workload(pod) == name && survey.IsReady(pod) {
			if ready++; e.serving[pod.Name] {
				serving++
			}
		}
	}
	mayStop := ready
	if d := e.deployment(name); d != nil && d.Spec.Strategy.RollingUpdate != nil && d.Spec.Replicas != nil {
		desired := int(*d.Spec.Replicas)
		unavailable, _ := intstr.GetScaledValueFromIntOrPercent(d.Spec.Strategy.RollingUpdate.MaxUnavailable, desired, false)
		surge, _ := intstr.GetScaledValueFromIntOrPercent(d.Spec.Strategy.RollingUpdate.MaxSurge, desired, true)
		if unavailable == 0 && surge == 0 { // as the controller has it
			unavailable = 1
		}
		mayStop = min(ready, ready+unavailable-desired)
	} else if set := e.daemonSetNamed(name); set != nil && set.Spec.UpdateStrategy.RollingUpdate != nil {
		unavailable, _ := intstr.GetScaledValueFromIntOrPercent(set.Spec.UpdateStrategy.RollingUpdate.MaxUnavailable, int(set.Status.DesiredNumberScheduled), true)
		// Its pods cannot surge, so all that can be asked is that one stays ready.
		return ready > 0 && unavailable >= ready
	}
	return mayStop >= max(1, serving)
}

func (e exam) deployment(workload string) *appsv1.Deployment {
	if i := slices.IndexFunc(e.Deployments.Value, func(d appsv1.Deployment) bool { return "deployment/"+d.Name == workload }); i >= 0 {
		return &e.Deployments.Value[i]
	}
	return nil
}

func (e exam) daemonSetNamed(workload string) *appsv1.DaemonSet {
	if i := slices.IndexFunc(e.DaemonSets.Value, func(set survey.DaemonSet) bool { return "daemonset/"+set.Name == workload }); i >= 0 {
		return e.DaemonSets.Value[i].DaemonSet
	}
	return nil
}

// proposed turns lines of a fix into comments, for a step that needs a value or a decision.
func proposed(lines ...string) (comments []string) {
	for _, line := range lines {
		if !strings.HasPrefix(line, "#") {
			line = finding.Note("  %s", line)
		}
		comments = append(comments, line)
	}
	return comments
}

// podSpecPatch takes JSON.
func podSpecPatch(fields string) string {
	return fmt.Sprintf(`{"spec":{"template":{"spec":%s}}}`, fields)
}

func toJSON[T any](value T) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// rollBack is the quick way out of a helm upgrade whose pods do not get ready, while those from before it still are.
func (e exam) rollBack(r *survey.Replica) []string {
	pod := r.Pod
	d := e.deployment(workload(pod))
	if d == nil || d.Annotations[survey.HelmRelease] == "" || lastManager(d.ObjectMeta) != "helm" {
		return nil
	}
	olderIsReady := false
	for i := range e.Pods.Value {
		if other := &e.Pods.Value[i]; workload(other) == workload(pod) && survey.IsReady(other) {
			if other.Labels[appsv1.DefaultDeploymentUniqueLabelKey] == pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] {
				return nil
			}
			olderIsReady = olderIsReady || other.CreationTimestamp.Before(&pod.CreationTimestamp)
		}
	}
	if !olderIsReady {
		return nil
	}
	return []string{finding.Note("These pods came with the last helm upgrade. To undo it:"), e.helm("rollback", d.Annotations[survey.HelmRelease], "-n", cmp.Or(d.Annotations[survey.HelmNamespace], d.Namespace))}
}

// lastManager names the program that last wrote an object, its status and scale aside.
func lastManager(object metav1.ObjectMeta) string {
	var last metav1.ManagedFieldsEntry
	for _, entry := range object.ManagedFields {
		if entry.Subresource == "" && (last.Time == nil || last.Time.Before(entry.Time)) {
			last = entry
		}
	}
	return last.Manager
}

// helm is a comment if kubectl was given a flag for which Helm has none, since it might reach another cluster.
func (e exam) helm(args ...string) string {
	for _, flag := range e.kubectlWords[1:] {
		name, value, _ := strings.Cut(flag, "=")
		known := map[string]string{"--kubeconfig": "--kubeconfig", "--context": "--kube-context", "--server": "--kube-apiserver"}[name]
		if known == "" {
			return proposed(finding.Command(append([]string{"helm"}, args...)...))[0]
		}
		args = append(args, known+"="+value)
	}
	return finding.Command(append([]string{"helm"}, args...)...)
}
