package snapshot

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin/kubernetes"
	"github.com/coredns/coredns/plugin/kubernetes/object"
	corev1 "k8s.io/api/core/v1"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"
)

var errNoNamespace = errors.New("namespace not found")

// table is a sorted list, which takes a third of a map's memory while the real sync needs it most.
type table[T any] []entry[T]

type entry[T any] struct {
	key   string
	value *T
}

func (t *table[T]) put(value *T, keys ...string) {
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		*t = append(*t, entry[T]{key, value})
	}
}

func (t table[T]) sort() {
	slices.SortFunc(t, func(a, b entry[T]) int { return strings.Compare(a.key, b.key) })
}

func (t table[T]) get(key string) (values []*T) {
	i, _ := slices.BinarySearchFunc(t, key, func(e entry[T], key string) int { return strings.Compare(e.key, key) })
	for ; i < len(t) && t[i].key == key; i++ {
		values = append(values, t[i].value)
	}
	return values
}

func (t table[T]) all() []*T { return convert(t, func(e entry[T]) *T { return e.value }) }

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
	return &index{serials: serials, namespaces: map[string]*object.Namespace{}}
}

// sort must follow the last add.
func (x *index) sort() {
	for _, sort := range []func(){x.services.sort, x.byClusterIP.sort, x.byExternalIP.sort, x.endpoints.sort, x.byAddress.sort, x.imports.sort, x.importEndpoints.sort} {
		sort()
	}
}

// add reports whether the record is one that the plugin can use.
func (x *index) add(r record) bool {
	key := object.ServiceKey(r.Name, r.Namespace)
	switch {
	case len(r.Hostnames) > len(r.IPs), len(r.Pods) > len(r.IPs):
		return false
	case r.Kind == kindNamespace:
		x.namespaces[r.Namespace] = &object.Namespace{Name: r.Namespace}
	case r.Kind == kindService && len(r.ClusterIPs) > 0: // the plugin reads the first without looking
		s := &object.Service{Name: r.Name, Namespace: r.Namespace, Index: key, Type: corev1.ServiceType(r.Type),
			ClusterIPs: r.ClusterIPs, ExternalIPs: r.ExternalIPs, ExternalName: r.ExternalName,
			Ports: convert(r.Ports, func(p port) corev1.ServicePort {
				return corev1.ServicePort{Name: p.Name, Protocol: corev1.Protocol(p.Protocol), Port: p.Port}
			})}
		x.services.put(s, key)
		x.byClusterIP.put(s, s.ClusterIPs...)
		x.byExternalIP.put(s, s.ExternalIPs...)
	case r.Kind == kindEndpoints:
		e := r.endpoints(key)
		x.endpoints.put(e, key)
		x.byAddress.put(e, r.IPs...)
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
	addresses := convert(r.IPs, func(ip string) object.EndpointAddress { return object.EndpointAddress{IP: ip} })
	for i, hostname := range r.Hostnames {
		addresses[i].Hostname = hostname
	}
	for i, pod := range r.Pods {
		addresses[i].TargetRefName = pod
	}
	e := &object.Endpoints{Namespace: r.Namespace, Index: key, IndexIP: r.IPs, Subsets: []object.EndpointSubset{{
		Addresses: addresses,
		Ports: convert(r.Ports, func(p port) object.EndpointPort {
			return object.EndpointPort{Name: p.Name, Protocol: p.Protocol, Port: p.Port}
		}),
	}}}
	*zonesOf(e) = r.Zones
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

func (x *index) ServiceList() []*object.Service                    { return x.services.all() }
func (x *index) SvcIndex(key string) []*object.Service             { return x.services.get(key) }
func (x *index) SvcIndexReverse(ip string) []*object.Service       { return x.byClusterIP.get(ip) }
func (x *index) SvcExtIndexReverse(ip string) []*object.Service    { return x.byExternalIP.get(ip) }
func (x *index) EpIndex(key string) []*object.Endpoints            { return x.endpoints.get(key) }
func (x *index) EpIndexReverse(ip string) []*object.Endpoints      { return x.byAddress.get(ip) }
func (x *index) ServiceImportList() []*object.ServiceImport        { return x.imports.all() }
func (x *index) SvcImportIndex(key string) []*object.ServiceImport { return x.imports.get(key) }
func (x *index) McEpIndex(key string) []*object.MultiClusterEndpoints {
	return x.importEndpoints.get(key)
}
func (x *index) Modified(mode kubernetes.ModifiedMode) int64 { return x.serials[mode] }

func (x *index) GetNamespaceByName(name string) (*object.Namespace, error) {
	if namespace := x.namespaces[name]; namespace != nil {
		return namespace, nil
	}
	return nil, errNoNamespace
}
