package survey

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/coredns/coredns/plugin/pkg/transport"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// ListensOn returns the ports on which the Corefile serves plain DNS, that of cluster names first. There are none if any is unknown.
func (r *Replica) ListensOn() (ports []int32) {
	clusterBlock, _ := ClusterZone(r.Config())
	for _, block := range r.Config().Blocks {
		for _, key := range block.Keys {
			port, err := strconv.ParseUint(cmp.Or(key.Port, flagValue(r.Container, "dns.port"), transport.Port), 10, 16)
			switch {
			case err != nil:
				return nil
			case key.Transport != transport.DNS:
			case block == clusterBlock:
				ports = slices.Insert(ports, 0, int32(port))
			default:
				ports = append(ports, int32(port))
			}
		}
	}
	return ports
}

// ServicePort returns the index of the Service's port 53, or -1.
func ServicePort(service *corev1.Service, protocol corev1.Protocol) int {
	if service == nil {
		return -1
	}
	return slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == 53 && p.Protocol == protocol })
}

// PodPort returns the number of a port that is given by number or by name. It is 0 for a name that the pod lacks.
func PodPort(pod *corev1.Pod, port intstr.IntOrString, protocol corev1.Protocol) int32 {
	for _, container := range pod.Spec.Containers {
		for _, named := range container.Ports {
			if port.Type == intstr.String && named.Name == port.StrVal && named.Protocol == protocol {
				return named.ContainerPort
			}
		}
	}
	return port.IntVal
}

// DNSPort is where the replica answers, even if the Service sends queries elsewhere.
func (r *Replica) DNSPort(service *corev1.Service) int32 {
	var target int32
	if i := ServicePort(service, corev1.ProtocolUDP); i >= 0 {
		target = PodPort(r.Pod, service.Spec.Ports[i].TargetPort, corev1.ProtocolUDP)
	}
	if ports := r.ListensOn(); len(ports) > 0 && !slices.Contains(ports, target) {
		return ports[0]
	}
	return cmp.Or(target, 53)
}

func (s *surveyor) dnsPort(r *Replica) string {
	return strconv.Itoa(int(r.DNSPort(s.snapshot.Service.Value)))
}
