package advice

import "fmt"

// APIReason says why a resource is not being watched. The values are metric labels.
type APIReason string

// The reasons.
const (
	Refused      APIReason = "refused"
	Timeout      APIReason = "timeout"
	Unreachable  APIReason = "unreachable"
	TLS          APIReason = "tls"
	Unauthorized APIReason = "unauthorized"
	Forbidden    APIReason = "forbidden"
	NotFound     APIReason = "not_found"
	Throttled    APIReason = "throttled"
	ServerError  APIReason = "server_error"
	Silent       APIReason = "silent"
	Other        APIReason = "other"
)

// APIReasons lists every reason.
var APIReasons = []APIReason{Refused, Timeout, Unreachable, TLS, Unauthorized, Forbidden, NotFound, Throttled, ServerError, Silent, Other}

// The advice about the second way to the API.
const (
	APIFallbackFix = "Other pods on this node cannot reach the API either, if they use that address. " +
		"Check kube-proxy, the pod network and any firewall on this node, or the load balancer if that address is one."
	NameAPIAddresses = "If the API server itself works, give its own HOST:PORT (kubectl get endpointslice kubernetes -n default) " +
		"in LOOPGUARD_API_FALLBACK, or the chart's apiFallback."
)

// IsNetwork reports whether the reason means that the address cannot be reached.
func (r APIReason) IsNetwork() bool { return r == Refused || r == Timeout || r == Unreachable }

// Fix says what to do, in full sentences.
func (r APIReason) Fix() string {
	switch r {
	case Refused:
		return "Check that the API server is running and that the kubernetes Service has endpoints (kubectl get endpointslices -n default)."
	case Timeout, Unreachable:
		return "Check kube-proxy, the pod network and any firewall or NetworkPolicy on this node."
	case TLS:
		return "Check that the pod's CA is the cluster's, that the API certificate names this address, and this node's clock."
	case Unauthorized:
		return "The token or client certificate is rejected or has expired: recreate the pod, and check its ServiceAccount and this node's clock."
	case Forbidden:
		return "Grant list and watch on the resource in the ClusterRole bound to this pod's ServiceAccount (system:coredns under kubeadm)."
	case NotFound:
		return "The API server does not serve this resource: install its CRD, remove the option that needs it (multicluster), or check the API address."
	case Throttled:
		return "The API server is throttling requests: check its priority and fairness settings (kubectl get flowschemas) and what is loading it."
	case ServerError:
		return "Check the API server's log and the health of etcd (kubectl get --raw '/readyz?verbose')."
	case Silent:
		return "Check any proxy or load balancer in front of the API server for buffering. Recreate this pod only once that is fixed. " +
			"If a list begins but does not end, turn streaming lists off with KUBE_FEATURE_WatchListClient=false in this pod's environment."
	default:
		return "See the kubernetes plugin's own lines in this log, and check its endpoint or kubeconfig."
	}
}

// MissingPermission words an RBAC gap. The core API group is the empty string.
func MissingPermission(verb, resource, group string) string {
	return fmt.Sprintf("no permission to %s %s in API group %q", verb, resource, group)
}
