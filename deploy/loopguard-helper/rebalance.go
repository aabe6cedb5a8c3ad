package main

import (
	"context"
	"fmt"
	"log"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// rebalance evicts at most one replica. The scheduler never moves a running pod, but the
// Deployment's spread constraint does put a replacement on the emptiest node.
func rebalance(ctx context.Context, namespace, selector string) error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	client, err := coreclient.NewForConfig(config)
	if err != nil {
		return err
	}
	pods, err := client.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return err
	}
	pod, reason := replicaToMove(pods.Items)
	if pod == nil {
		log.Print("nothing to do: ", reason)
		return nil
	}
	nodes, err := client.Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return err
	}
	target := emptierNode(pod, pods.Items, nodes.Items)
	if target == "" {
		log.Printf("nothing to do: replicas share %s, but no emptier node would take one", pod.Spec.NodeName)
		return nil
	}
	err = client.Pods(namespace).EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: pod.Name}})
	switch {
	case apierrors.IsTooManyRequests(err):
		log.Printf("leaving %s for the next run: %v", pod.Name, err)
	case err != nil:
		return fmt.Errorf("evicting %s: %w", pod.Name, err)
	default:
		log.Printf("evicted %s from %s, since %s can take it", pod.Name, pod.Spec.NodeName, target)
	}
	return nil
}

// replicaToMove returns a replica on the fullest node, or why none should move now.
func replicaToMove(pods []corev1.Pod) (chosen *corev1.Pod, reason string) {
	const hash = appsv1.DefaultDeploymentUniqueLabelKey
	perNode, most := replicasPerNode(pods), 1
	for i, pod := range pods {
		switch {
		case finished(pod):
		case !ready(pod):
			return nil, pod.Name + " is not ready"
		case slices.ContainsFunc(pods, func(other corev1.Pod) bool { return !finished(other) && other.Labels[hash] != pod.Labels[hash] }):
			return nil, "a rollout is under way"
		case perNode[pod.Spec.NodeName] > most:
			chosen, most = &pods[i], perNode[pod.Spec.NodeName]
		}
	}
	if chosen == nil {
		return nil, "no two replicas share a node"
	}
	return chosen, ""
}

// emptierNode names a node that would take pod, and so leave the replicas more evenly spread.
func emptierNode(pod *corev1.Pod, pods []corev1.Pod, nodes []corev1.Node) string {
	perNode := replicasPerNode(pods)
	for _, node := range nodes {
		if perNode[node.Name]+1 < perNode[pod.Spec.NodeName] && admits(&node, pod) {
			return node.Name
		}
	}
	return ""
}

func admits(node *corev1.Node, pod *corev1.Pod) bool {
	healthy := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	selected, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	_, tainted := scheduling.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations,
		func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }, true)
	return healthy && selected && !tainted && !node.Spec.Unschedulable
}

func replicasPerNode(pods []corev1.Pod) map[string]int {
	count := map[string]int{}
	for _, pod := range pods {
		if !finished(pod) {
			count[pod.Spec.NodeName]++
		}
	}
	return count
}

// finished pods, such as those of a node shutdown, stay listed until they are collected.
func finished(pod corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

func ready(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
