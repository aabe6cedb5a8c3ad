package advice

import "net/netip"

// DownReason says how an upstream that is down fails. The values appear in metrics and log lines.
type DownReason string

// The reasons.
const (
	DownTimeout     DownReason = "timeout"
	DownUnreachable DownReason = "unreachable"
	DownTLS         DownReason = "tls"
	DownServFail    DownReason = "servfail" // or any other error but REFUSED
	DownRefused     DownReason = "refused"
)

// DownReasons lists them all.
var DownReasons = []DownReason{DownTimeout, DownUnreachable, DownTLS, DownServFail, DownRefused}

// IsSilence reports whether no server was heard from.
func (r DownReason) IsSilence() bool { return r == DownTimeout || r == DownUnreachable }

// IsResponse reports whether the upstream sent a DNS message.
func (r DownReason) IsResponse() bool { return r == DownServFail || r == DownRefused }

// Symptom says what was seen, as a clause.
func (r DownReason) Symptom() string {
	switch r {
	case DownUnreachable:
		return "its port is closed, or there is no route to it"
	case DownTLS:
		return "no TLS connection can be made"
	case DownServFail:
		return "it fails queries with SERVFAIL or another error"
	case DownRefused:
		return "it refuses queries"
	}
	return "queries to it time out"
}

// Fix says what to do, in full sentences.
func (r DownReason) Fix(upstream netip.AddrPort, place Place) string {
	inPod := place == InKubernetes
	switch {
	case r == DownUnreachable && inPod && upstream.Addr().IsLoopback():
		return "In a pod, a loopback address is the pod itself and not its node. Forward to the real nameservers, " +
			"or set the kubelet's resolvConf to a file that lists them and recreate this pod."
	case r == DownUnreachable:
		return "Check the address and port, that the server runs, and that no firewall rejects the queries."
	case r == DownTLS:
		return "Check that the port is one for TLS, that the server name and CA fit its certificate, and this machine's clock."
	case r == DownServFail:
		return "Look at that server: usually its own upstream or uplink is dead, or a wrong clock fails DNSSEC."
	case r == DownRefused && inPod:
		return "Check that it has an upstream of its own, and that it allows recursion for the addresses of this cluster's nodes and pods."
	case r == DownRefused:
		return "Check that it has an upstream of its own, and that it allows recursion for this server's address."
	case inPod:
		return "Check that it runs, that no firewall or NetworkPolicy drops the queries, and that it does not forward them to cluster DNS."
	}
	return "Check that it runs, that no firewall drops the queries, and that it does not forward them to this server."
}

// OwnWayOut takes the place of Fix when all of a forward's servers are silent.
func OwnWayOut(place Place) string {
	const all = "Every upstream and fallback for this zone is silent at once, so the likelier cause is "
	if place == InKubernetes {
		return all + "this pod's own way out: check egress NetworkPolicies, and the pod network and firewall on its node."
	}
	return all + "this machine's own way out: check its link, routes and firewall."
}

// The advice about upstreams that doctor judges by forward's own metrics, which give no reason.
const (
	ErrorReplies = "Look at that server: its own upstream may be dead, or it may not allow recursion for this cluster's addresses."
	SlowUpstream = "Look at that server's load and its own upstreams, or use a nearer one. A longer cache, with prefetch, hides some of the wait."
	// PublicFallback is a clause.
	PublicFallback = "a public one sees your inside names, and denies them"
)
