package snapshot

import (
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin/kubernetes"
	"github.com/coredns/coredns/plugin/kubernetes/object"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"
)

var seed = maphash.MakeSeed()

// capture is a synced controller's objects at one time. It copies none: the controller replaces an object, and never changes one.
type capture struct {
	header          header
	podNames        bool
	namespaces      []string
	services        []*object.Service
	endpoints       []*object.Endpoints
	imports         []*object.ServiceImport
	importEndpoints []*object.MultiClusterEndpoints
}

// newCapture takes names that may be namespaces, since the controller cannot list its own.
func newCapture(live controller, origin Origin, names []string) capture {
	c := capture{
		header:   header{Version: version, Cluster: origin.cluster(), Options: origin.options},
		podNames: len(origin.lines("endpoint_pod_names")) > 0,
	}
	for mode := range c.header.Serials {
		c.header.Serials[mode] = live.Modified(kubernetes.ModifiedMode(mode))
	}
	c.services, c.endpoints = live.ServiceList(), live.EndpointsList()
	if slices.ContainsFunc(origin.lines("multicluster"), func(line string) bool { return line != "multicluster" }) { // with no zone it keeps none
		c.imports = live.ServiceImportList()
	}
	for _, s := range c.imports {
		c.importEndpoints = append(c.importEndpoints, live.McEpIndex(s.Index)...)
	}
	candidates := map[string]bool{}
	for _, name := range names {
		candidates[name] = true
	}
	for _, s := range c.services {
		candidates[s.Namespace] = true
	}
	c.namespaces = slices.DeleteFunc(slices.Sorted(maps.Keys(candidates)), func(name string) bool {
		_, err := live.GetNamespaceByName(name)
		return err != nil
	})
	return c
}

// fingerprint changes with any object. The controller's own time of change has whole seconds, and misses some changes.
func (c capture) fingerprint() uint64 {
	return maphash.String(seed, c.header.Cluster+strings.Join(c.namespaces, " ")) +
		versions(c.services) + versions(c.endpoints) + versions(c.imports) + versions(c.importEndpoints)
}

func versions[T metav1.Object](objects []T) (sum uint64) {
	for _, o := range objects {
		sum += maphash.Comparable(seed, [...]string{o.GetNamespace(), o.GetName(), o.GetResourceVersion()})
	}
	return sum
}

func (c capture) records(yield func(record) bool) {
	_ = each(c.namespaces, yield, func(name string) record { return record{Kind: kindNamespace, Namespace: name} }) &&
		each(c.services, yield, serviceRecord) &&
		each(c.endpoints, yield, c.endpointsRecord) &&
		each(c.imports, yield, importRecord) &&
		each(c.importEndpoints, yield, func(e *object.MultiClusterEndpoints) record {
			r := c.endpointsRecord(&e.Endpoints)
			r.Kind, r.Cluster = kindImportEndpoints, e.ClusterId
			return r
		})
}

func each[T any](objects []T, yield func(record) bool, describe func(T) record) bool {
	return !slices.ContainsFunc(objects, func(o T) bool { return !yield(describe(o)) })
}

func serviceRecord(s *object.Service) record {
	return record{Kind: kindService, Namespace: s.Namespace, Name: s.Name, Type: string(s.Type),
		ClusterIPs: s.ClusterIPs, ExternalIPs: s.ExternalIPs, ExternalName: s.ExternalName,
		Ports: convert(s.Ports, func(p corev1.ServicePort) port { return port{p.Name, string(p.Protocol), p.Port} })}
}

func importRecord(s *object.ServiceImport) record {
	return record{Kind: kindImport, Namespace: s.Namespace, Name: s.Name, Type: string(s.Type), ClusterIPs: s.ClusterIPs,
		Ports: convert(s.Ports, func(p mcs.ServicePort) port { return port{p.Name, string(p.Protocol), p.Port} })}
}

func (c capture) endpointsRecord(e *object.Endpoints) record {
	subset := e.Subsets[0] // an EndpointSlice makes exactly one, whose addresses are IndexIP
	r := record{Kind: kindEndpoints, Namespace: e.Namespace, Name: strings.TrimSuffix(e.Index, "."+e.Namespace), IPs: e.IndexIP, Zones: *zonesOf(e),
		Ports:     convert(subset.Ports, func(p object.EndpointPort) port { return port{p.Name, p.Protocol, p.Port} }),
		Hostnames: column(subset.Addresses, func(a object.EndpointAddress) string { return a.Hostname })}
	if c.podNames { // they would be most of the size
		r.Pods = column(subset.Addresses, func(a object.EndpointAddress) string { return a.TargetRefName })
	}
	return r
}

// column returns a field of each address, or nil if none has it.
func column(addresses []object.EndpointAddress, field func(object.EndpointAddress) string) []string {
	if !slices.ContainsFunc(addresses, func(a object.EndpointAddress) bool { return field(a) != "" }) {
		return nil
	}
	return convert(addresses, field)
}
