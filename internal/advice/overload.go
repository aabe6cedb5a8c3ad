package advice

// Overload says what to do when queries are refused or dropped, in full sentences. It never says to
// raise max_concurrent, which is what keeps a replica inside its memory limit.
func Overload(hasClient, hasDomain bool, place Place) string {
	switch {
	case hasClient && place == InKubernetes:
		return "Find the client with kubectl get pods -A -o wide, and slow it down or stop it. A node's address stands for its host-network pods and any cache on it."
	case hasClient:
		return "Slow that client down, or stop it."
	case hasDomain:
		return "No client stands out, so find what asks for that domain, and check that the domain's own servers answer."
	case place == InKubernetes:
		return "No client or domain stands out, so the load may be more than this replica can take: check its CPU and its upstreams' delay, and add replicas."
	}
	return "No client or domain stands out, so the load may be more than this server can take: check its CPU and its upstreams' delay."
}
