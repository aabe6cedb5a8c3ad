package advice

// The advice about the layers between a client and the replicas.
const (
	PodNetwork   = "Check the network plugin's pods on those nodes, and that firewalls pass its traffic between them (VXLAN, IP-in-IP or routes)."
	ServiceProxy = "Check that kube-proxy runs there and reaches the API, and restart it. It then writes its rules anew."
)

// NodeCacheLoop says how to end a loop in NodeLocal DNSCache, which runs on the node's network with the node's resolv.conf.
func NodeCacheLoop(zone string) string {
	if zone == "." {
		return "The node's resolv.conf, or a resolver that it names, leads to the cache's own address. " +
			"In the cache's Corefile, forward . to the real nameservers by their addresses, or take the cache's address out of the node's DNS settings."
	}
	return "The cache listens on the address to which it forwards that zone. " +
		"In its Corefile, forward the zone to a second Service for the replicas, such as kube-dns-upstream, or to the zone's real nameservers."
}
