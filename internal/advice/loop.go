// Package advice holds the causes and fixes that the plugin logs and the kubectl plugin prints.
package advice

import (
	"net/netip"
	"slices"
)

// The files that list the real nameservers on a node with a local stub.
const (
	SystemdResolvConf        = "/run/systemd/resolve/resolv.conf"
	NetworkManagerResolvConf = "/run/NetworkManager/no-stub-resolv.conf"
)

// OtherPods is the part of a loop through a node's resolv.conf that loopguard cannot work around.
const OtherPods = "Other pods with dnsPolicy: Default on this node get the same resolv.conf, and may have no DNS."

// LoopCause is the likely reason why an upstream leads back. The values appear in log lines.
type LoopCause string

// The causes of a loop.
const (
	MiddleBox       LoopCause = "middle-box"
	SystemdResolved LoopCause = "resolved-stub" // the stub's address is this server's, as in a pod
	ResolvedSetting LoopCause = "resolved-dns"  // systemd-resolved itself has this server as a nameserver
	LocalDnsmasq    LoopCause = "local-dnsmasq"
	DockerResolver  LoopCause = "docker-resolver"
	Loopback        LoopCause = "loopback"
	OwnAddress      LoopCause = "own-address"
	ClusterDNS      LoopCause = "cluster-dns"
)

// Surroundings is what is known about the server. All of it is optional.
type Surroundings struct {
	Own        []netip.Addr     // that the server listens on
	Listeners  []netip.AddrPort // as they are bound, so with the wildcard address
	APIService netip.Addr       // of the kubernetes Service, which shares its range with the DNS Service
	Place      Place
}

// Place is where the server runs.
type Place int

// The places.
const (
	InKubernetes Place = iota
	Elsewhere
)

// DockerAddr is the resolver that Docker gives the containers on a user-defined network.
var DockerAddr = netip.MustParseAddr("127.0.0.11")

// OutsideDocker is the fix for an upstream at DockerAddr that has not been seen to loop.
const OutsideDocker = "On a Docker network, change nothing. Anywhere else, forward to the real nameservers by their addresses."

// usualClusterDNS are the defaults of kubeadm, k3s and EKS.
var usualClusterDNS = []string{"10.96.0.10", "10.43.0.10", "10.100.0.10", "172.20.0.10"}

// CauseOf guesses why a looping upstream, named in file, loops. The guess only ever picks words, never a route.
func CauseOf(upstream netip.AddrPort, file string, around Surroundings) LoopCause {
	addr := upstream.Addr()
	// If the server is not what listens there, another program has sent the query back.
	another := around.Listeners != nil && !slices.ContainsFunc(around.Listeners, func(l netip.AddrPort) bool {
		return l.Port() == upstream.Port() && (l.Addr().IsUnspecified() || l.Addr() == addr)
	})
	stub := addr.String() == "127.0.0.53" || addr.String() == "127.0.0.54"
	serviceRange, _ := around.APIService.Prefix(around.APIService.BitLen() - 8)
	switch {
	case stub && another, !stub && file == SystemdResolvConf:
		return ResolvedSetting
	case stub:
		return SystemdResolved
	case addr == DockerAddr:
		return DockerResolver
	case another && (addr.IsLoopback() || slices.Contains(around.Own, addr)):
		return MiddleBox
	case addr.String() == "127.0.1.1":
		return LocalDnsmasq
	case addr.String() == "127.0.0.1" || addr.String() == "::1":
		return Loopback
	case addr.IsUnspecified() || addr.IsLoopback() && around.Listeners != nil || slices.Contains(around.Own, addr):
		return OwnAddress
	case serviceRange.Contains(addr), slices.Contains(usualClusterDNS, addr.String()):
		return ClusterDNS
	}
	return MiddleBox
}

// Fix explains the cause and says what to do, in full sentences.
func (c LoopCause) Fix(place Place) string {
	useFile := func(file string) string {
		if place == InKubernetes {
			return "Set the kubelet's resolvConf to " + file + " and recreate this pod."
		}
		return "Forward to the real nameservers, by their addresses or with " + file + "."
	}
	const realServers = "a file that lists the real nameservers"
	switch c {
	case SystemdResolved:
		return "That address is systemd-resolved's stub. " + useFile(SystemdResolvConf) +
			" If that file names this server or cluster DNS too, first take that address out of resolved's DNS= setting."
	case ResolvedSetting:
		return "That is because systemd-resolved has a nameserver that leads to this server, as resolvectl status shows. " +
			"Take it out of DNS= in resolved.conf or the link's settings, or forward to the real nameservers by their addresses."
	case LocalDnsmasq:
		return "That address is usually a local dnsmasq, such as NetworkManager's, but here it is this server. " + useFile(realServers) +
			" NetworkManager keeps one at " + NetworkManagerResolvConf + "."
	case DockerResolver:
		if place == InKubernetes {
			return "That address is Docker's embedded resolver, which exists only in the node's own container. " + useFile(realServers)
		}
		return "That address is Docker's embedded resolver, which asks the host's DNS, and that leads back here. " +
			"Forward to the real nameservers by their addresses, or give them to this container with --dns (dns: in Compose)."
	case Loopback:
		return "That address is this server's own address, or a local dnsmasq that forwards to it. " + useFile(realServers)
	case OwnAddress:
		return "That is this server's own address. Replace it with the real nameservers."
	case ClusterDNS:
		if place == InKubernetes {
			return "That looks like the cluster DNS address, which leads to this server and its replicas. Take it out of the node's resolv.conf " +
				"(with systemd-resolved, out of its DNS= setting), so that only real nameservers are left, and recreate this pod."
		}
		return "That looks like a cluster DNS address. Forward these names to the real nameservers instead."
	default:
		return "That server (a dnsmasq, router or other forwarder) sends these queries back here, or a firewall rule redirects port 53 to this server. " +
			"Change that server or rule, or forward these queries somewhere else."
	}
}
