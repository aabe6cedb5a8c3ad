package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
)

// DNSLabel is on the DNS Service and its pods in most distributions.
const DNSLabel = "k8s-app=kube-dns"

// Options say what to look at.
type Options struct {
	Namespace   string   // where to look first; empty for kube-system
	Service     string   // empty to search for it
	DaemonSets  []string // NAME or NAMESPACE/NAME
	MaxReplicas int
	OutsideName string
	Probe       *ProbeOptions // nil for no probe
	Plan        func(*Snapshot) Plan
	Progress    func(step string)
}

type surveyor struct {
	*client
	options  Options
	snapshot *Snapshot

	services   func() Read[[]corev1.Service]
	nodes      func() Read[[]corev1.Node]
	roles      func() Read[[]rbacv1.ClusterRole]
	bindings   func() Read[[]rbacv1.ClusterRoleBinding]
	configMaps memo[[2]string, *corev1.ConfigMap]
	reviews    memo[review, bool]
	rereads    memo[[2]string, *corev1.Service]
}

// Take reads the cluster. It fails only if the API server does not answer or rejects the
// credentials, or if a Service that the options name does not exist.
func Take(ctx context.Context, config *rest.Config, options Options) (*Snapshot, error) {
	s, err := start(ctx, config, options)
	if err != nil {
		return nil, err
	}
	s.readAll(ctx)
	s.snapshot.Now, s.snapshot.OutsideName = s.now(), options.OutsideName
	plan := options.Plan(s.snapshot)
	var group sync.WaitGroup
	group.Go(func() { s.runTrials(ctx, plan) })
	if options.Probe != nil {
		s.snapshot.Probe = read(s.probe(ctx, plan))
	}
	group.Wait()
	return s.snapshot, nil
}

// start finds the DNS Service.
func start(ctx context.Context, config *rest.Config, options Options) (*surveyor, error) {
	c, err := newClient(config)
	if err != nil {
		return nil, err
	}
	s := &surveyor{client: c, options: options, snapshot: &Snapshot{}}
	s.services = sync.OnceValue(func() Read[[]corev1.Service] {
		return list[corev1.Service](ctx, c, c.CoreV1().Services("").List, metav1.ListOptions{})
	})
	s.roles = sync.OnceValue(func() Read[[]rbacv1.ClusterRole] {
		return list[rbacv1.ClusterRole](ctx, c, c.RbacV1().ClusterRoles().List, metav1.ListOptions{})
	})
	s.bindings = sync.OnceValue(func() Read[[]rbacv1.ClusterRoleBinding] {
		return list[rbacv1.ClusterRoleBinding](ctx, c, c.RbacV1().ClusterRoleBindings().List, metav1.ListOptions{})
	})
	s.nodes = sync.OnceValue(func() Read[[]corev1.Node] {
		return list[corev1.Node](ctx, c, c.CoreV1().Nodes().List, metav1.ListOptions{})
	})
	options.Progress("Finding the DNS Service")
	return s, s.findService(ctx)
}

func (s *surveyor) findService(ctx context.Context) error {
	snapshot := s.snapshot
	snapshot.Namespace, snapshot.ServiceName = cmp.Or(s.options.Namespace, metav1.NamespaceSystem), cmp.Or(s.options.Service, "kube-dns")
	// The first request also waits for any credential plugin.
	service, err := within(ctx, 2*s.timeout, func(ctx context.Context) (*corev1.Service, error) {
		return s.CoreV1().Services(snapshot.Namespace).Get(ctx, snapshot.ServiceName, metav1.GetOptions{})
	})
	var status apierrors.APIStatus
	switch {
	case err == nil:
		snapshot.Service.Value = service
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the API server %s rejects your credentials (%w): log in again, or choose another --context", s.config.Host, err)
	case !errors.As(err, &status):
		return fmt.Errorf("cannot reach the API server %s (%w): check --kubeconfig and --context, and that kubectl get nodes works", s.config.Host, err)
	case !apierrors.IsNotFound(err):
		snapshot.Service.Err = err
	case s.options.Service != "":
		return fmt.Errorf("%w in namespace %s: correct --service or --namespace", err, snapshot.Namespace)
	default:
		services := s.services()
		if found := likeliestDNSService(services.Value, snapshot.Namespace); found != nil {
			snapshot.Namespace, snapshot.ServiceName, snapshot.Service.Value = found.Namespace, found.Name, found
		} else {
			snapshot.Service.Err = cmp.Or(services.Err, err)
		}
	}
	return nil
}

func likeliestDNSService(services []corev1.Service, namespace string) *corev1.Service {
	labelled := func(s corev1.Service) bool { return s.Labels["k8s-app"] == "kube-dns" }
	for _, likely := range []func(corev1.Service) bool{
		func(s corev1.Service) bool {
			return s.Namespace == namespace && labelled(s) && !strings.HasSuffix(s.Name, "-upstream")
		},
		func(s corev1.Service) bool {
			return s.Namespace == namespace && !strings.HasSuffix(s.Name, "-upstream")
		},
		func(s corev1.Service) bool { return s.Namespace == metav1.NamespaceSystem && s.Name == "kube-dns" },
		labelled,
		func(s corev1.Service) bool { return s.Namespace == "openshift-dns" },
	} {
		for i, service := range services {
			servesDNS := slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == 53 })
			if servesDNS && service.Spec.ClusterIP != corev1.ClusterIPNone && likely(service) {
				return &services[i]
			}
		}
	}
	return nil
}

var warnings = metav1.ListOptions{FieldSelector: "type=" + corev1.EventTypeWarning}

func (s *surveyor) readAll(ctx context.Context) {
	c, snapshot, core, namespace := s.client, s.snapshot, s.CoreV1(), s.snapshot.Namespace
	all := metav1.ListOptions{}
	var group sync.WaitGroup
	s.options.Progress("Reading the cluster")
	group.Go(func() { s.readReplicas(ctx) })
	group.Go(func() { snapshot.Services = s.services() })
	group.Go(func() { snapshot.Nodes = s.nodes() })
	group.Go(func() { snapshot.APIAddresses = read(s.apiAddresses(ctx)) })
	group.Go(func() {
		snapshot.Policies = list[networkingv1.NetworkPolicy](ctx, c, s.NetworkingV1().NetworkPolicies("").List, all)
	})
	group.Go(func() { snapshot.Volumes = list[corev1.PersistentVolume](ctx, c, core.PersistentVolumes().List, all) })
	group.Go(func() { snapshot.Kubeadm = read(s.readKubeadm(ctx)) })
	group.Go(func() {
		snapshot.Endpoints = list[discoveryv1.EndpointSlice](ctx, c, s.DiscoveryV1().EndpointSlices(namespace).List,
			metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + snapshot.ServiceName})
	})
	group.Go(func() {
		snapshot.Deployments = list[appsv1.Deployment](ctx, c, s.AppsV1().Deployments(namespace).List, all)
	})
	group.Go(func() {
		snapshot.Budgets = list[policyv1.PodDisruptionBudget](ctx, c, s.PolicyV1().PodDisruptionBudgets(namespace).List, all)
	})
	group.Go(func() {
		snapshot.PendingPods = list[corev1.Pod](ctx, c, core.Pods("").List, metav1.ListOptions{FieldSelector: "status.phase=Pending"})
	})
	group.Go(func() {
		snapshot.MountEvents = list[corev1.Event](ctx, c, core.Events("").List, metav1.ListOptions{FieldSelector: "reason=FailedMount"})
	})
	group.Go(func() {
		snapshot.Events = list[corev1.Event](ctx, c, core.Events(namespace).List, warnings)
		snapshot.DaemonSets = s.readDaemonSets(ctx)
		snapshot.NodeCaches = s.readNodeCaches(ctx)
	})
	snapshot.NamedDaemonSets = make([]NamedDaemonSet, len(s.options.DaemonSets))
	for i, name := range s.options.DaemonSets {
		group.Go(func() { snapshot.NamedDaemonSets[i] = s.findDaemonSet(ctx, name) })
	}
	group.Wait()
}

func (s *surveyor) selector() string {
	if service := s.snapshot.Service.Value; service != nil && len(service.Spec.Selector) > 0 {
		return labels.Set(service.Spec.Selector).String()
	}
	return DNSLabel
}

func pause(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
