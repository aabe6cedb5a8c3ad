// Package advice holds the causes and cures that the plugin logs and the kubectl plugin prints.
package advice

import (
	"net/netip"
	"slices"
)

// SystemdResolvConf lists the real nameservers on a node that runs systemd-resolved.
const SystemdResolvConf = "/run/systemd/resolve/resolv.conf"

// OtherPods is the part of a loop through a node's resolv.conf that no fallback cures.
const OtherPods = "The fallback does not help other pods with dnsPolicy: Default on this node: they get the same resolv.conf."

// LoopCause is the likely reason why an upstream leads back.
type LoopCause int

// The causes of a loop.
const (
	MiddleBox LoopCause = iota
	SystemdResolved
	LocalDnsmasq
	DockerResolver
	Loopback
	OwnAddress
	ClusterDNS
)

// Surroundings is what is known about the server's addresses. All of it is optional.
type Surroundings struct {
	Own        []netip.Addr // that the server listens on
	ClusterDNS []netip.Addr // of the cluster's DNS Service
	APIService netip.Addr   // of the kubernetes Service, which shares its range with the DNS Service
}

// usualClusterDNS are the defaults of kubeadm, k3s and EKS.
var usualClusterDNS = []string{"10.96.0.10", "10.43.0.10", "10.100.0.10", "172.20.0.10"}

// CauseOf guesses why a looping upstream loops. The guess only ever picks words, never a route.
func CauseOf(upstream netip.Addr, around Surroundings) LoopCause {
	switch upstream.String() {
	case "127.0.0.53", "127.0.0.54":
		return SystemdResolved
	case "127.0.1.1":
		return LocalDnsmasq
	case "127.0.0.11":
		return DockerResolver
	case "127.0.0.1", "::1":
		return Loopback
	}
	serviceRange, _ := around.APIService.Prefix(around.APIService.BitLen() - 8)
	switch {
	case upstream.IsUnspecified() || slices.Contains(around.Own, upstream):
		return OwnAddress
	case slices.Contains(around.ClusterDNS, upstream), serviceRange.Contains(upstream), slices.Contains(usualClusterDNS, upstream.String()):
		return ClusterDNS
	}
	return MiddleBox
}

// Cure explains the cause and says what to do, in full sentences.
func (c LoopCause) Cure() string {
	const realServers = "set the kubelet's resolvConf to a file that lists the real nameservers and recreate this pod"
	switch c {
	case SystemdResolved:
		return "That address is systemd-resolved's stub: set the kubelet's resolvConf to " + SystemdResolvConf + " and recreate this pod."
	case LocalDnsmasq:
		return "That address is usually a local dnsmasq, such as NetworkManager's, which a pod cannot reach: " + realServers +
			" (NetworkManager keeps one at /run/NetworkManager/no-stub-resolv.conf)."
	case DockerResolver:
		return "That address is Docker's embedded resolver, which exists only in the node's own container: " + realServers + "."
	case Loopback:
		return "That address is this server's own address, or a local dnsmasq that forwards to it: name the real nameservers instead " +
			"(in Kubernetes, " + realServers + ")."
	case OwnAddress:
		return "That is this server's own address: remove it there and name the real nameservers instead."
	case ClusterDNS:
		return "That looks like the cluster DNS address, which leads to this server and its replicas: take it out of the node's resolv.conf, or " +
			realServers + "."
	default:
		return "That server (a dnsmasq, router or other forwarder) sends these queries back here: " +
			"stop it from forwarding them to this server, or forward them somewhere else."
	}
}
