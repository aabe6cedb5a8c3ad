package advice

import (
	"cmp"
	"net/netip"
)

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

// DownCause says more than a DownReason, where more is known. The values appear in log lines.
type DownCause string

// The causes.
const (
	ClosedPort       DownCause = "closed-port"
	NoRoute          DownCause = "no-route"
	NoIPv6Route      DownCause = "no-ipv6-route"
	TCPBlocked       DownCause = "tcp-blocked"
	ConnectionClosed DownCause = "connection-closed"
	HTTPStatus       DownCause = "http-status"
)

// Down is how an upstream that is down fails.
type Down struct {
	Reason DownReason
	Cause  DownCause // may be empty
	Detail string    // TLS's or HTTP's own words
}

// IsSilence reports whether nothing has been heard from the upstream's machine, for no reason that is the upstream's alone.
func (d Down) IsSilence() bool {
	return d.Cause == NoRoute || d.Cause == "" && (d.Reason == DownTimeout || d.Reason == DownUnreachable)
}

var symptoms = map[DownCause]string{
	ClosedPort:       "its port is closed",
	NoRoute:          "there is no route to it",
	NoIPv6Route:      "there is no IPv6 route to it from here",
	TCPBlocked:       "it answers over UDP but not over TCP, which force_tcp requires",
	ConnectionClosed: "it accepts each connection, and then closes it without an answer",
	HTTPStatus:       "it answers with an HTTP error",
}

// Symptom says what was seen, as a clause.
func (d Down) Symptom() string {
	symptom := cmp.Or(symptoms[d.Cause], d.Reason.symptom())
	if d.Detail != "" {
		symptom += " (" + d.Detail + ")"
	}
	return symptom
}

// Fix says what to do, in full sentences.
func (d Down) Fix(upstream netip.AddrPort, place Place) string {
	switch inPod := place == InKubernetes; {
	case d.Cause == NoIPv6Route && inPod:
		return "This pod has no way out over IPv6, even if its node has. Use an IPv4 nameserver in its place, or give the pod network IPv6."
	case d.Cause == NoIPv6Route:
		return "Use an IPv4 nameserver in its place, or give this machine or container an IPv6 route."
	case d.Cause == NoRoute:
		return "Check the address, that its machine is on, and the routes and firewalls on the way."
	case d.Cause == TCPBlocked:
		return "Allow TCP to that port, on the server and in each firewall or network policy on the way, or remove force_tcp from this forward."
	case d.Cause == ConnectionClosed:
		return "Check that it allows this server's address, that it wants no TLS client certificate, and that any proxy before it can reach it."
	case d.Cause == HTTPStatus:
		return "Check that it serves DNS at /dns-query under the server name, and that it allows this server's address. A 5xx status is a fault on its side."
	}
	return d.Reason.Fix(upstream, place)
}

func (r DownReason) symptom() string {
	switch r {
	case DownUnreachable:
		return "it cannot be reached"
	case DownTLS:
		return "no TLS connection can be made"
	case DownServFail:
		return "it fails queries with SERVFAIL or another error"
	case DownRefused:
		return "it refuses queries"
	}
	return "queries to it time out"
}

// Fix says what to do where only the reason is known.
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
