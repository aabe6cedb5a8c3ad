// Package values writes the Helm values that fit a cluster. It is pure.
package values

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

// appLabel is the chart's default selector, and what NetworkPolicies know cluster DNS by.
const appLabel = "k8s-app"

// fitter adds values to a Document.
type fitter struct {
	*survey.Setup
	*Document
	podLabels labels.Set // that the replicas will have
}

// For fails only if it is unknown whether there is a DNS Service.
func For(setup *survey.Setup) (*Document, error) {
	if err := setup.Service.Err; err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("cannot read the DNS Service, on which all values depend: %w", err)
	}
	f := fitter{setup, &Document{title: fmt.Sprintf("Values of the loopguard chart for the Service %s/%s.", setup.Namespace, setup.ServiceName)},
		labels.Set{"app.kubernetes.io/name": "loopguard", "app.kubernetes.io/instance": "loopguard", "app.kubernetes.io/component": "dns"}}
	set(f.Document, "Where the Service is, whatever namespace Helm is given.", "namespaceOverride", setup.Namespace)
	f.service()
	f.domain()
	f.stock()
	f.budget()
	f.networks()
	f.memory()
	return f.Document, nil
}

type serviceValues struct {
	Name        string             `json:"name,omitempty"`
	Selector    map[string]*string `json:"selector,omitempty"`
	TargetPorts map[string]string  `json:"targetPorts,omitempty"`
	Create      bool               `json:"create,omitempty"`
	ClusterIP   string             `json:"clusterIP,omitempty"`
	ClusterIPs  []string           `json:"clusterIPs,omitempty"`
}

// at gives the address, and both if there is one of each family.
func (v serviceValues) at(addresses []string) serviceValues {
	if len(addresses) == 0 {
		return v
	}
	v.ClusterIP = addresses[0]
	if other := slices.IndexFunc(addresses, func(a string) bool { return strings.Contains(a, ":") != strings.Contains(v.ClusterIP, ":") }); other > 0 {
		v.ClusterIPs = []string{v.ClusterIP, addresses[other]}
	}
	return v
}

func (f fitter) service() {
	service := f.Service.Value
	if service == nil || survey.IsChart(service.Labels) {
		addresses := f.Kubelet.Value.ClusterDNS
		if service != nil {
			addresses = service.Spec.ClusterIPs
		} else if len(addresses) == 0 {
			f.lacks("The kubelets' clusterDNS is not known: set service.clusterIP to it.")
		}
		f.podLabels[appLabel] = "kube-dns"
		set(f.Document, "The cluster has no DNS Service of its own, so the chart makes it.", "service", serviceValues{Name: f.ServiceName, Create: true}.at(addresses))
		return
	}
	values := serviceValues{Name: service.Name, Selector: map[string]*string{appLabel: nil}, TargetPorts: map[string]string{}}
	for key, value := range service.Spec.Selector {
		values.Selector[key], f.podLabels[key] = &value, value
	}
	if len(service.Spec.Selector) == 0 {
		f.lacks("The Service has no selector, so no pod can join it. Its provider may run DNS outside the cluster.")
	}
	for _, port := range service.Spec.Ports {
		protocol := map[corev1.Protocol]string{corev1.ProtocolUDP: "udp", corev1.ProtocolTCP: "tcp"}[port.Protocol]
		switch {
		case port.Port != 53 && port.Port != 9153:
			f.lacks("The Service also has the port %d: check that the pods serve it.", port.Port)
		case port.Port == 53 && port.TargetPort.Type == intstr.String:
			values.TargetPorts[protocol] = port.TargetPort.StrVal
		}
	}
	set(f.Document, "The pods join this Service by its selector. If it is ever deleted, helm upgrade makes it again at this address.", "service", values.at(service.Spec.ClusterIPs))
}

func (f fitter) domain() {
	kubelet, served := zone(f.Kubelet.Value.ClusterDomain), f.servedDomains()
	switch {
	case kubelet != "" && (len(served) == 0 || slices.Contains(served, kubelet)):
		set(f.Document, "The kubelets' domain.", "clusterDomain", kubelet)
	case len(served) > 0:
		set(f.Document, "The domain of the present Corefile.", "clusterDomain", served[0])
		if kubelet != "" {
			f.lacks("A kubelet gives its pods the domain %s, which the Corefile does not serve. Correct one of the two.", kubelet)
		}
	default:
		f.lacks("The cluster's domain could not be read (%v): set clusterDomain, unless it is cluster.local.", f.Kubelet.Err)
	}
}

func (f fitter) budget() {
	var covering []string
	for _, budget := range f.Budgets.Value {
		if survey.Selects(budget.Spec.Selector, f.podLabels) && !survey.IsChart(budget.Labels) {
			covering = append(covering, budget.Name)
		}
	}
	off := map[string]bool{"enabled": false}
	switch {
	case f.Budgets.Err != nil:
		f.lacks("The disruption budgets could not be read (%v). If one will cover the pods, set disruptionBudget.enabled to false.", f.Budgets.Err)
	case len(covering) > 0:
		set(f.Document, fmt.Sprintf("The budget %s will cover the pods, and a second would fail every drain.", finding.List(covering)), "disruptionBudget", off)
		if len(covering) > 1 {
			f.lacks("The budgets %s overlap, which fails every drain: delete all but one.", finding.List(covering))
		}
	case len(f.Nodes.Value) == 1:
		set(f.Document, "A budget would block the drain of the only node. Remove this when a second has joined.", "disruptionBudget", off)
	}
}

func (f fitter) networks() {
	if addresses := f.APIAddresses.Value; len(addresses) > 0 {
		list, _ := json.Marshal(addresses[:min(len(addresses), corefile.MaxAPIAddresses)])
		f.comment("Helm finds the API server's own addresses at each upgrade. Set them only under helm template or Argo CD, and only if they last, as EKS's do not.",
			"apiFallback: "+string(list))
	}

	ranges, comment := f.PodSubnets, "The pod network, which matters only with node.enabled."
	if len(ranges) == 0 {
		unique := map[string]bool{}
		for _, node := range f.Nodes.Value {
			for _, cidr := range node.Spec.PodCIDRs {
				unique[cidr] = true
			}
		}
		ranges, comment = slices.Sorted(maps.Keys(unique)), "The pod ranges of today's nodes, which matter only with node.enabled. If nodes will join, give the whole network."
	}
	if len(ranges) == 0 {
		f.lacks("Neither kubeadm nor the nodes name the pod network: with node.enabled, set node.podCIDRs.")
		return
	}
	set(f.Document, comment, "node", map[string][]string{"podCIDRs": ranges})
}

func (f fitter) memory() {
	if err := cmp.Or(f.Services.Err, f.Endpoints.Err); err != nil {
		f.lacks("Not all Services and endpoints could be counted (%v), so the memory may be too little.", err)
	}
	request, limit := advice.MemoryMiB(f.Services.Value, f.Endpoints.Value)
	comment := fmt.Sprintf("For %s and %s, with room to list them again.", finding.Count(f.Services.Value, "Service"), finding.Count(f.Endpoints.Value, "endpoint"))
	if stock := f.Behind.Value.Stock; stock != nil && stock.Container != nil {
		if present := int(stock.Container.Resources.Limits.Memory().Value() >> 20); present > limit {
			limit, comment = present, comment+" The limit is the present one, which is higher."
		}
	}
	set(f.Document, comment, "resources", map[string]map[string]string{
		"requests": {"memory": fmt.Sprint(request, "Mi")}, "limits": {"memory": fmt.Sprint(limit, "Mi")},
	})
}
