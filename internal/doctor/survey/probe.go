package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/coredns/coredns/plugin/pkg/dnsutil"
	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/finding"
)

// MaxProbeNodes bounds the sample.
const MaxProbeNodes = 6

const (
	// forward asks again after 2 s, which would hide a loss.
	clusterPatience = 1800 * time.Millisecond
	// Enough to meet each of a few replicas behind the Service.
	serviceQueries = 8
	// One lost query is no fault.
	outsideQueries = 2
)

// ProbeOptions say from where to ask as a client.
type ProbeOptions struct {
	Namespace string
	Nodes     []string // empty for a sample
}

// Probe is what client pods got.
type Probe struct {
	Pod       *corev1.Pod // as each of them was, but for its name and node
	Nodes     []NodeProbe
	NoOutside string // why no outside name was asked for, if so
}

// NodeProbe is what the pod on one node got, or why it could not ask.
type NodeProbe struct {
	Node  string
	Paths []Path
	Err   error
}

// Via says what a path leads through.
type Via int

// The ways to cluster DNS.
const (
	ViaResolvConf Via = iota // the nameserver that the kubelet gives to pods
	ViaService
	ViaReplica
)

// Path is one way from a client to cluster DNS.
type Path struct {
	Via      Via
	To       string // an address and port, or the resolv.conf
	Replica  string // the name of its pod, for ViaReplica
	Protocol corev1.Protocol
	Name     string // the cluster name that is asked for

	// Cluster has lost queries only if two rounds did. Outside is not asked where Cluster has.
	Cluster, Outside Tally
}

func (s *surveyor) probe(ctx context.Context, plan Plan) (*Probe, error) {
	options := s.options.Probe
	ready := slices.DeleteFunc(slices.Clone(s.snapshot.Replicas), func(r *Replica) bool { return r.Container == nil || !r.Ready() || r.Pod.Status.PodIP == "" })
	if len(ready) == 0 {
		return nil, errors.New("no replica of CoreDNS is ready, so there is none to ask or to take the image from")
	}
	nodes := options.Nodes
	if len(nodes) == 0 {
		nodes = sampleNodes(s.snapshot, ready[0])
	}
	paths := clientPaths(s.snapshot, ready)
	probe := &Probe{Pod: probePod(options.Namespace, ready[0], paths), Nodes: make([]NodeProbe, len(nodes)), NoOutside: plan.NoOutside}
	s.options.Progress("Asking from a pod on " + finding.Count(len(nodes), "node"))
	defer s.own(ctx, probe.Pod)()
	var group sync.WaitGroup
	for i, node := range nodes {
		group.Go(func() {
			pod, own := probe.Pod.DeepCopy(), slices.Clone(paths)
			pod.Name, pod.Spec.NodeName = fmt.Sprint(pod.Name, "-", i), node
			probe.Nodes[i] = NodeProbe{Node: node, Err: s.withPod(ctx, pod, func() error { return s.askPaths(ctx, pod, own, plan) })}
			if probe.Nodes[i].Err == nil {
				probe.Nodes[i].Paths = own
			}
		})
	}
	group.Wait()
	slices.SortFunc(probe.Nodes, func(a, b NodeProbe) int { return cmp.Compare(a.Node, b.Node) })
	return probe, nil
}

// sampleNodes takes a replica's node, which surely has the image, then nodes where a daemon such as kube-proxy is down, then any.
func sampleNodes(snapshot *Snapshot, replica *Replica) []string {
	troubled := map[string]bool{}
	for _, set := range snapshot.DaemonSets.Value {
		for _, pod := range set.OwnPods() {
			troubled[pod.Spec.NodeName] = troubled[pod.Spec.NodeName] || !IsReady(&pod)
		}
	}
	var first, others []string
	for _, i := range rand.Perm(len(snapshot.Nodes.Value)) {
		switch node := &snapshot.Nodes.Value[i]; {
		case node.Name == replica.Pod.Spec.NodeName || !IsNodeReady(node) || node.Labels[corev1.LabelOSStable] == "windows":
		case troubled[node.Name]:
			first = append(first, node.Name)
		default:
			others = append(others, node.Name)
		}
	}
	names := slices.Concat([]string{replica.Pod.Spec.NodeName}, first, others)
	return names[:min(len(names), MaxProbeNodes)]
}

func clientPaths(snapshot *Snapshot, replicas []*Replica) []Path {
	nameAt := func(r *Replica) string {
		_, zone := ClusterZone(r.Config())
		for _, kubelet := range snapshot.Kubelets.Value {
			zone = cmp.Or(zone, kubelet.ClusterDomain)
		}
		return dnsutil.Join("kubernetes.default.svc", cmp.Or(zone, "cluster.local"))
	}
	paths := []Path{{Via: ViaResolvConf, To: check.SystemResolvConf, Protocol: corev1.ProtocolUDP, Name: nameAt(replicas[0])}}
	for _, protocol := range []corev1.Protocol{corev1.ProtocolUDP, corev1.ProtocolTCP} {
		// The kubelets name one of a dual-stack Service's addresses, and a client pod may lack the other family.
		if all := snapshot.ServiceAddresses(); len(all) > 0 {
			paths = append(paths, Path{Via: ViaService, To: netip.AddrPortFrom(all[0], 53).String(), Protocol: protocol, Name: nameAt(replicas[0])})
		}
		for _, r := range replicas {
			for _, addr := range addresses(r.Pod.Status.PodIP) {
				to := netip.AddrPortFrom(addr, uint16(r.DNSPort(snapshot.Service.Value)))
				paths = append(paths, Path{Via: ViaReplica, To: to.String(), Replica: r.Pod.Name, Protocol: protocol, Name: nameAt(r)})
			}
		}
	}
	return paths
}

// askPaths fills in the tallies.
func (s *surveyor) askPaths(ctx context.Context, pod *corev1.Pod, paths []Path, plan Plan) error {
	round := func(patience time.Duration, queriesFor func(p *Path, port string) []query) error {
		var queries []query
		for i := range paths {
			queries = append(queries, queriesFor(&paths[i], strconv.Itoa(pathPort(i)))...)
		}
		if len(queries) == 0 {
			return nil
		}
		return s.askBesideControl(ctx, pod, queries, patience)
	}
	for range 2 {
		if err := round(clusterPatience, func(p *Path, port string) []query {
			count := 1
			if p.Cluster.Asked > 0 && p.Cluster.Lost == 0 {
				return nil
			} else if p.Via != ViaReplica && p.Protocol == corev1.ProtocolUDP {
				count = serviceQueries
			}
			p.Cluster = Tally{}
			return slices.Repeat([]query{{port, p.Name, &p.Cluster}}, count)
		}); err != nil {
			return err
		}
	}
	return round(outsidePatience, func(p *Path, port string) (queries []query) {
		for i := 0; i < outsideQueries && p.Cluster.Lost == 0 && plan.NoOutside == ""; i++ {
			queries = append(queries, query{port, uncached(s.snapshot.OutsideName), &p.Outside})
		}
		return queries
	})
}

// askBesideControl keeps a stalled pod or port-forward from passing for a fault of cluster DNS.
func (s *surveyor) askBesideControl(ctx context.Context, pod *corev1.Pod, queries []query, patience time.Duration) error {
	var control Tally
	err := s.askAll(ctx, pod, append(queries, query{strconv.Itoa(controlPort), "control.invalid.", &control}), patience)
	if err == nil && control.Lost > 0 {
		return errors.New("the pod itself was too slow to answer")
	}
	return err
}
