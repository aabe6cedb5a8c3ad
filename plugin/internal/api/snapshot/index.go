package snapshot

import (
	"errors"
	"maps"
	"reflect"
	"slices"

	"github.com/coredns/coredns/plugin/kubernetes"
	"github.com/coredns/coredns/plugin/kubernetes/object"
	corev1 "k8s.io/api/core/v1"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"
)

var errNoNamespace = errors.New("namespace not found")

type table[T any] map[string][]*T

func (t table[T]) put(value *T, keys ...string) {
	for _, key := range keys {
		t[key] = append(t[key], value)
	}
}

func (t table[T]) all() []*T { return slices.Concat(slices.Collect(maps.Values(t))...) }

// index has a file's records as the kubernetes plugin's objects. It does not change once it is in use.
type index struct {
	serials                             [3]int64
	namespaces                          map[string]*object.Namespace
	services, byClusterIP, byExternalIP table[object.Service]
	endpoints, byAddress                table[object.Endpoints]
	imports                             table[object.ServiceImport]
	importEndpoints                     table[object.MultiClusterEndpoints]
}

func newIndex(serials [3]int64) *index {
	return &index{
		serials: serials, namespaces: map[string]*object.Namespace{},
		services: table[object.Service]{}, byClusterIP: table[object.Service]{}, byExternalIP: table[object.Service]{},
		endpoints: table[object.Endpoints]{}, byAddress: table[object.Endpoints]{},
		imports: table[object.ServiceImport]{}, importEndpoints: table[object.MultiClusterEndpoints]{},
	}
}

// add reports whether the record is one that the plugin can use.
func (x *index) add(r record) bool {
	key := object.ServiceKey(r.Name, r.Namespace)
	switch {
	case r.Kind == kindNamespace:
		x.namespaces[r.Namespace] = &object.Namespace{Name: r.Namespace}
	case r.Kind == kindService && len(r.ClusterIPs) > 0: // the plugin reads the first without looking
		s := &object.Service{Name: r.Name, Namespace: r.Namespace, Index: key, Type: corev1.ServiceType(r.Type),
			ClusterIPs: r.ClusterIPs, ExternalIPs: r.ExternalIPs, ExternalName: r.ExternalName,
			Ports: convert(r.Ports, func(p port) corev1.ServicePort {
				return corev1.ServicePort{Name: p.Name, Protocol: corev1.Protocol(p.Protocol), Port: p.Port}
			})}
		x.services.put(s, key)
		x.byClusterIP.put(s, distinct(s.ClusterIPs)...)
		x.byExternalIP.put(s, distinct(s.ExternalIPs)...)
	case r.Kind == kindEndpoints:
		e := r.endpoints(key)
		x.endpoints.put(e, key)
		x.byAddress.put(e, distinct(convert(r.Addresses, func(a address) string { return a.IP }))...)
	case r.Kind == kindImport:
		x.imports.put(&object.ServiceImport{Name: r.Name, Namespace: r.Namespace, Index: key, Type: mcs.ServiceImportType(r.Type), ClusterIPs: r.ClusterIPs,
			Ports: convert(r.Ports, func(p port) mcs.ServicePort {
				return mcs.ServicePort{Name: p.Name, Protocol: corev1.Protocol(p.Protocol), Port: p.Port}
			})}, key)
	case r.Kind == kindImportEndpoints:
		x.importEndpoints.put(&object.MultiClusterEndpoints{Endpoints: *r.endpoints(key), ClusterId: r.Cluster}, key)
	default:
		return false
	}
	return true
}

func (r record) endpoints(key string) *object.Endpoints {
	e := &object.Endpoints{Namespace: r.Namespace, Index: key, Subsets: []object.EndpointSubset{{
		Addresses: convert(r.Addresses, func(a address) object.EndpointAddress {
			return object.EndpointAddress{IP: a.IP, Hostname: a.Hostname, TargetRefName: a.Pod}
		}),
		Ports: convert(r.Ports, func(p port) object.EndpointPort {
			return object.EndpointPort{Name: p.Name, Protocol: p.Protocol, Port: p.Port}
		}),
	}}}
	zones := zonesOf(e)
	for _, a := range r.Addresses {
		if a.Zone != "" {
			if *zones == nil {
				*zones = map[string]string{}
			}
			(*zones)[a.IP] = a.Zone
		}
	}
	return e
}

// zonesOf finds the field by its name, since CoreDNS before 1.15 lacks it and loopguard must build there too.
func zonesOf(e *object.Endpoints) *map[string]string {
	if field := reflect.ValueOf(e).Elem().FieldByName("Zones"); field.IsValid() {
		return field.Addr().Interface().(*map[string]string)
	}
	return new(map[string]string)
}

func convert[From, To any](from []From, one func(From) To) []To {
	to := make([]To, len(from))
	for i, value := range from {
		to[i] = one(value)
	}
	return to
}

func distinct(keys []string) []string { return slices.Compact(slices.Sorted(slices.Values(keys))) }

func (x *index) ServiceList() []*object.Service                       { return x.services.all() }
func (x *index) SvcIndex(key string) []*object.Service                { return x.services[key] }
func (x *index) SvcIndexReverse(ip string) []*object.Service          { return x.byClusterIP[ip] }
func (x *index) SvcExtIndexReverse(ip string) []*object.Service       { return x.byExternalIP[ip] }
func (x *index) EpIndex(key string) []*object.Endpoints               { return x.endpoints[key] }
func (x *index) EpIndexReverse(ip string) []*object.Endpoints         { return x.byAddress[ip] }
func (x *index) ServiceImportList() []*object.ServiceImport           { return x.imports.all() }
func (x *index) SvcImportIndex(key string) []*object.ServiceImport    { return x.imports[key] }
func (x *index) McEpIndex(key string) []*object.MultiClusterEndpoints { return x.importEndpoints[key] }
func (x *index) Modified(mode kubernetes.ModifiedMode) int64          { return x.serials[mode] }

func (x *index) GetNamespaceByName(name string) (*object.Namespace, error) {
	if namespace := x.namespaces[name]; namespace != nil {
		return namespace, nil
	}
	return nil, errNoNamespace
}
