// Package survey reads what doctor judges. A read that fails costs only its own result.
// It changes nothing, but for the pods that a probe makes and deletes.
package survey

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/loopguard/loopguard/internal/check"
)

// Read is a value, or why it could not be read.
type Read[T any] struct {
	Value T
	Err   error
}

func read[T any](value T, err error) Read[T] { return Read[T]{value, err} }

// Snapshot is the cluster's DNS at one moment.
type Snapshot struct {
	Now         time.Time // by the API server's clock
	Namespace   string
	ServiceName string
	Service     Read[*corev1.Service]
	Endpoints   Read[[]discoveryv1.EndpointSlice]
	Pods        Read[[]corev1.Pod] // behind the Service, less those that are ending or have ended
	Replicas    []*Replica         // the Pods that were looked into

	// In Namespace.
	Events      Read[[]corev1.Event] // warnings only
	Deployments Read[[]appsv1.Deployment]
	Budgets     Read[[]policyv1.PodDisruptionBudget]
	DaemonSets  Read[[]DaemonSet]

	NodeCaches      []*Replica // NodeLocal DNSCache's pods that are in trouble, with only their logs
	NamedDaemonSets []NamedDaemonSet
	Kubeadm         Read[*Kubeadm] // nil unless kubeadm manages CoreDNS

	// In the whole cluster.
	Nodes       Read[[]corev1.Node]
	Services    Read[[]corev1.Service]
	Volumes     Read[[]corev1.PersistentVolume]
	PendingPods Read[[]corev1.Pod]
	MountEvents Read[[]corev1.Event]

	Policies      Read[[]networkingv1.NetworkPolicy]
	Kubelets      Read[[]Kubelet] // of the replicas' nodes
	APIAddresses  Read[[]string]  // the API server's own, as HOST:PORT
	EndpointCount Read[int]       // read only if a replica has run out of memory

	OutsideName string       // outside queries are for names below it
	Probe       Read[*Probe] // nil unless it was asked for
}

// ServiceAddresses returns the cluster DNS addresses.
func (s *Snapshot) ServiceAddresses() []netip.Addr {
	if s.Service.Value == nil {
		return nil
	}
	return addresses(s.Service.Value.Spec.ClusterIPs...)
}

// Replica is one DNS pod, seen from inside.
type Replica struct {
	Pod       *corev1.Pod
	Container *corev1.Container // nil if no container is CoreDNS
	Status    corev1.ContainerStatus
	Corefile  Read[*Corefile]
	Log       Read[Log] // of the running container, or else of the last one
	Previous  Read[Log] // of the container before the running one
	Metrics   Read[Metrics]
	Answers   Read[[]Answer]
	Denied    Read[[]Permission] // what its kubernetes plugin needs and lacks
	Trial     Read[*Trial]       // nil unless the plan has one
}

// OutOfMemory returns the container's last end, if it ran out of memory.
func (r *Replica) OutOfMemory() *corev1.ContainerStateTerminated {
	ended := cmp.Or(r.Status.State.Terminated, r.Status.LastTerminationState.Terminated)
	// With a very low limit, the runtime reports a start error.
	if ended != nil && (ended.Reason == "OOMKilled" || strings.Contains(ended.Message, "OOM-killed")) {
		return ended
	}
	return nil
}

// Running reports whether the CoreDNS container runs now.
func (r *Replica) Running() bool { return r.Status.State.Running != nil }

// Ready reports whether the pod gets queries.
func (r *Replica) Ready() bool { return IsReady(r.Pod) }

// Config returns the replica's Corefile, which has no blocks if it could not be read.
func (r *Replica) Config() *check.Config {
	if r.Corefile.Value == nil {
		return &check.Config{}
	}
	return r.Corefile.Value.Config
}

// Server describes the replica to the Corefile checks.
func (r *Replica) Server(s *Snapshot) check.Server {
	server := check.Server{Observed: true, Own: s.ServiceAddresses(), DefaultPort: flagValue(r.Container, "dns.port")}
	for _, ip := range r.Pod.Status.PodIPs {
		server.Own = append(server.Own, addresses(ip.IP)...)
	}
	return server
}

// IsReady reports whether the pod's Ready condition holds.
func IsReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// IsNodeReady reports whether the node's Ready condition holds.
func IsNodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// Selects reports whether a selector is valid and matches the labels.
func Selects(selector *metav1.LabelSelector, set map[string]string) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(set))
}

func addresses(texts ...string) []netip.Addr {
	var all []netip.Addr
	for _, text := range texts {
		if addr, err := netip.ParseAddr(text); err == nil {
			all = append(all, addr)
		}
	}
	return all
}

// lastChange returns when an object was last written, as far as its managed fields tell.
func lastChange(object metav1.ObjectMeta) time.Time {
	last := object.CreationTimestamp.Time
	for _, entry := range object.ManagedFields {
		if entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	return last
}
