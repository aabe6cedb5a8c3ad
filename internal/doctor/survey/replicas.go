package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopguard/loopguard/internal/finding"
)

// ErrNoMetrics means that the Corefile does not export any.
var ErrNoMetrics = errors.New("the Corefile has no prometheus line")

func (s *surveyor) readReplicas(ctx context.Context) {
	pods := list[corev1.Pod](ctx, s.client, s.CoreV1().Pods(s.snapshot.Namespace).List, metav1.ListOptions{LabelSelector: s.selector()})
	pods.Value = slices.DeleteFunc(pods.Value, hasEnded)
	s.snapshot.Pods = pods
	chosen := mostTelling(pods.Value, s.options.MaxReplicas)
	s.options.Progress(fmt.Sprintf("Reading the logs, metrics and answers of %s", finding.Count(len(chosen), "replica")))
	var group sync.WaitGroup
	group.Go(func() { s.snapshot.Kubelets = read(s.readKubelets(ctx, chosen)) })
	for _, pod := range chosen {
		replica := newReplica(pod)
		s.snapshot.Replicas = append(s.snapshot.Replicas, replica)
		if replica.Container != nil {
			group.Go(func() { s.inspect(ctx, replica) })
		}
	}
	if slices.ContainsFunc(s.snapshot.Replicas, func(r *Replica) bool { return r.OutOfMemory() != nil }) {
		s.snapshot.EndpointCount = s.countEndpoints(ctx)
	}
	group.Wait()
}

func hasEnded(pod corev1.Pod) bool {
	return pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

func hasRestarted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.RestartCount > 0 })
}

func newReplica(pod *corev1.Pod) *Replica {
	r := &Replica{Pod: pod}
	if container := dnsContainer(pod); container != nil {
		r.use(container)
	}
	return r
}

func (r *Replica) use(container *corev1.Container) {
	r.Container = container
	for _, status := range r.Pod.Status.ContainerStatuses {
		if status.Name == container.Name {
			r.Status = status
		}
	}
}

// mostTelling picks pods in trouble first, but keeps a healthy one to compare them with.
func mostTelling(pods []corev1.Pod, limit int) []*corev1.Pod {
	trouble := func(pod *corev1.Pod) int {
		switch {
		case pod.Spec.NodeName == "":
			return 0
		case !IsReady(pod):
			return 3
		case hasRestarted(pod):
			return 2
		}
		return 1
	}
	var chosen []*corev1.Pod
	for i := range pods {
		chosen = append(chosen, &pods[i])
	}
	slices.SortStableFunc(chosen, func(a, b *corev1.Pod) int { return trouble(b) - trouble(a) })
	if len(chosen) > limit {
		if healthy := slices.IndexFunc(chosen, IsReady); healthy >= limit && limit > 1 {
			chosen[limit-1] = chosen[healthy]
		}
		chosen = chosen[:limit]
	}
	slices.SortFunc(chosen, func(a, b *corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	return chosen
}

func dnsContainer(pod *corev1.Pod) *corev1.Container {
	for _, isCoreDNS := range []func(c corev1.Container) bool{
		func(c corev1.Container) bool { return flagValue(&c, "conf") != "" },
		func(c corev1.Container) bool {
			return strings.Contains(c.Name+c.Image, "coredns") || strings.Contains(c.Name+c.Image, "loopguard")
		},
	} {
		if i := slices.IndexFunc(pod.Spec.Containers, isCoreDNS); i >= 0 {
			return &pod.Spec.Containers[i]
		}
	}
	return nil
}

func flagValue(container *corev1.Container, name string) string {
	words := slices.Concat(container.Command, container.Args)
	for i, word := range words {
		flag, value, joined := strings.Cut(word, "=")
		if flag != "-"+name && flag != "--"+name {
			continue
		}
		if !joined && i+1 < len(words) {
			return words[i+1]
		}
		return value
	}
	return ""
}

func (s *surveyor) readLogs(ctx context.Context, r *Replica, group *sync.WaitGroup) {
	hasExited := r.Status.LastTerminationState.Terminated != nil
	if r.Running() || hasExited || r.Status.State.Terminated != nil {
		group.Go(func() { r.Log = read(s.readLog(ctx, r, false)) })
	}
	if r.Running() && hasExited {
		group.Go(func() { r.Previous = read(s.readLog(ctx, r, true)) })
	}
}

func (s *surveyor) inspect(ctx context.Context, r *Replica) {
	var group sync.WaitGroup
	defer group.Wait()
	s.readLogs(ctx, r, &group)
	r.Corefile = read(s.readCorefile(ctx, r))
	group.Go(func() { r.Denied = read(s.deniedPermissions(ctx, r)) })
	if !r.Running() {
		return
	}
	if port := metricsPort(r); port == "" {
		r.Metrics.Err = ErrNoMetrics
	} else {
		group.Go(func() { r.Metrics = read(s.readMetrics(ctx, r.Pod, port)) })
	}
	r.Answers = read(s.compareAnswers(ctx, r))
}

func metricsPort(r *Replica) string {
	const usual = "9153"
	blocks := r.Config().Blocks
	for _, block := range blocks {
		if d := block.Find("prometheus"); d != nil {
			_, port, _ := net.SplitHostPort(strings.Join(d.Args, ""))
			return cmp.Or(port, usual)
		}
	}
	if len(blocks) == 0 { // the Corefile that runs is not known
		return usual
	}
	return ""
}
