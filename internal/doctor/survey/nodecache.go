package survey

import (
	"context"
	"regexp"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The names that upstream's manifest, Kubespray and the charts give to it.
var nodeCacheName = regexp.MustCompile(`node-?local-?dns|k8s-dns-node-cache`)

// IsNodeCache recognises the DaemonSet of NodeLocal DNSCache.
func (set DaemonSet) IsNodeCache() bool {
	return nodeCacheName.MatchString(set.Name) || nodeCacheName.MatchString(set.Spec.Template.Labels["k8s-app"]) ||
		slices.ContainsFunc(set.Spec.Template.Spec.Containers, func(c corev1.Container) bool { return nodeCacheName.MatchString(c.Image) })
}

// OwnPods leaves out those of others.
func (set DaemonSet) OwnPods() []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(set.Pods.Value), func(pod corev1.Pod) bool { return !metav1.IsControlledBy(&pod, set.DaemonSet) })
}

// readNodeCaches reads the logs of those that have exited or are not ready.
func (s *surveyor) readNodeCaches(ctx context.Context) (caches []*Replica) {
	var pods []corev1.Pod
	for _, set := range s.snapshot.DaemonSets.Value {
		if set.IsNodeCache() {
			pods = append(pods, set.OwnPods()...)
		}
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return hasEnded(pod) || IsReady(&pod) && !hasRestarted(&pod) })
	var group sync.WaitGroup
	for _, pod := range mostTelling(pods, s.options.MaxReplicas) {
		cache := newReplica(pod)
		if caches = append(caches, cache); cache.Container == nil {
			cache.use(&pod.Spec.Containers[0])
		}
		s.readLogs(ctx, cache, &group)
	}
	group.Wait()
	return caches
}
