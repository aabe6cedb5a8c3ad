package survey

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"
)

// Setup is how a cluster's DNS is set up. It comes from no running pod, so it can be read while DNS is down.
type Setup struct {
	Namespace, ServiceName string
	Service                Read[*corev1.Service]
	Behind                 Read[Workloads]
	Budgets                Read[[]policyv1.PodDisruptionBudget]
	Nodes                  Read[[]corev1.Node]
	Kubelet                Read[KubeletConfig] // of one node
	PodSubnets             []string            // as kubeadm has them
	APIAddresses           Read[[]string]
	Services, Endpoints    Read[int] // in the whole cluster
}

// TakeSetup fails as Take does.
func TakeSetup(ctx context.Context, config *rest.Config, options Options) (*Setup, error) {
	s, err := start(ctx, config, options)
	if err != nil {
		return nil, err
	}
	options.Progress("Reading the cluster")
	c, all := s.client, metav1.ListOptions{}
	setup := &Setup{Namespace: s.snapshot.Namespace, ServiceName: s.snapshot.ServiceName, Service: s.snapshot.Service}
	var group sync.WaitGroup
	group.Go(func() { setup.Behind = read(s.readWorkloads(ctx)) })
	group.Go(func() { setup.PodSubnets = s.podSubnets(ctx) })
	group.Go(func() { setup.APIAddresses = read(s.apiAddresses(ctx)) })
	group.Go(func() { setup.Services = read(len(s.services().Value), s.services().Err) })
	group.Go(func() {
		setup.Budgets = list[policyv1.PodDisruptionBudget](ctx, c, s.PolicyV1().PodDisruptionBudgets(setup.Namespace).List, all)
	})
	group.Go(func() {
		setup.Nodes = s.nodes()
		setup.Kubelet = read(s.anyKubelet(ctx, setup.Nodes))
	})
	group.Go(func() { setup.Endpoints = s.countEndpoints(ctx) })
	group.Wait()
	return setup, nil
}

func (s *surveyor) countEndpoints(ctx context.Context) Read[int] {
	found, count := list[discoveryv1.EndpointSlice](ctx, s.client, s.DiscoveryV1().EndpointSlices("").List, metav1.ListOptions{}), 0
	for _, slice := range found.Value {
		count += len(slice.Endpoints)
	}
	return read(count, found.Err)
}

func (s *surveyor) anyKubelet(ctx context.Context, nodes Read[[]corev1.Node]) (KubeletConfig, error) {
	ready := slices.IndexFunc(nodes.Value, func(node corev1.Node) bool { return IsNodeReady(&node) })
	if ready < 0 {
		return KubeletConfig{}, errors.Join(nodes.Err, errors.New("no node is known to be ready"))
	}
	return s.kubeletConfig(ctx, nodes.Value[ready].Name)
}

// podSubnets is empty on any failure, since the nodes' own ranges then do.
func (s *surveyor) podSubnets(ctx context.Context) []string {
	var cluster struct{ Networking struct{ PodSubnet string } }
	if stored, err := s.configMap(ctx, metav1.NamespaceSystem, "kubeadm-config"); err == nil {
		_ = yaml.Unmarshal([]byte(stored.Data["ClusterConfiguration"]), &cluster)
	}
	return strings.Fields(strings.ReplaceAll(cluster.Networking.PodSubnet, ",", " "))
}

func (s *surveyor) apiAddresses(ctx context.Context) (addresses []string, err error) {
	slice, err := get(ctx, s.client, s.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get, "kubernetes")
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("the API server does not publish them: %w", err)
	} else if err != nil {
		return nil, err
	}
	for _, port := range slice.Ports {
		for _, endpoint := range slice.Endpoints {
			if port.Port != nil && port.Name != nil && *port.Name == "https" {
				addresses = append(addresses, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*port.Port))))
			}
		}
	}
	slices.Sort(addresses)
	return addresses, nil
}
