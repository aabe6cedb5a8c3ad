package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// runByProvider says what shows that cluster DNS is meant to have no pods. It is empty if nothing does.
func (e exam) runByProvider() string {
	if e.Pods.Err != nil || len(e.Pods.Value) > 0 {
		return ""
	}
	if nodes := e.Nodes.Value; len(nodes) > 0 && !slices.ContainsFunc(nodes, func(node corev1.Node) bool { return node.Labels["eks.amazonaws.com/compute-type"] != "auto" }) {
		return "every node is in EKS Auto Mode, which runs CoreDNS as a service of the node"
	}
	if service := e.Service.Value; service != nil && len(service.Spec.Selector) == 0 && e.hasEndpoint() {
		return "the Service has no selector, and endpoints that something else keeps"
	}
	for _, kubelet := range e.Kubelets.Value {
		if len(kubelet.ClusterDNS) > 0 && !slices.ContainsFunc(kubelet.ClusterDNS, e.mayBeService) && !e.hasNodeCache("") {
			return fmt.Sprintf("the kubelets send pods to %s, which is no Service", kubelet.ClusterDNS[0])
		}
	}
	return ""
}

// mayBeService also holds for the address of a Service that has been deleted, since that lies near the API's.
func (e exam) mayBeService(address string) bool {
	addr, err := netip.ParseAddr(address)
	if err != nil || e.Services.Err != nil {
		return !addr.IsLinkLocalUnicast()
	}
	return slices.Contains(e.ServiceAddresses(), addr) || slices.ContainsFunc(e.Services.Value, func(service corev1.Service) bool {
		api, _ := netip.ParseAddr(service.Spec.ClusterIP)
		near, _ := api.Prefix(api.BitLen() - 16)
		return slices.Contains(service.Spec.ClusterIPs, address) || service.Namespace == metav1.NamespaceDefault && service.Name == "kubernetes" && near.Contains(addr)
	})
}
