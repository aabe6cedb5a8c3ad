package doctor

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

const (
	ingress = networkingv1.PolicyTypeIngress
	egress  = networkingv1.PolicyTypeEgress
)

// rule is one of a NetworkPolicy, in either direction.
type rule struct {
	ports []networkingv1.NetworkPolicyPort
	peers []networkingv1.NetworkPolicyPeer
}

func rulesOf(policy networkingv1.NetworkPolicy, direction networkingv1.PolicyType) (rules []rule) {
	switch {
	case !slices.Contains(policy.Spec.PolicyTypes, direction):
	case direction == ingress:
		for _, r := range policy.Spec.Ingress {
			rules = append(rules, rule{r.Ports, r.From})
		}
	default:
		for _, r := range policy.Spec.Egress {
			rules = append(rules, rule{r.Ports, r.To})
		}
	}
	return rules
}

// opens reports whether the rule covers a port. to resolves named ports; without it, any name may be that port's.
func (r rule) opens(protocol corev1.Protocol, port int32, to *corev1.Pod) bool {
	return len(r.ports) == 0 || slices.ContainsFunc(r.ports, func(p networkingv1.NetworkPolicyPort) bool {
		if *cmp.Or(p.Protocol, new(tcp)) != protocol {
			return false
		}
		if p.Port == nil || p.Port.Type == intstr.String {
			return p.Port == nil || to == nil || survey.PodPort(to, *p.Port, protocol) == port
		}
		return p.Port.IntVal <= port && port <= *cmp.Or(p.EndPort, &p.Port.IntVal)
	})
}

// leavesNamespace reports whether the rule may cover a peer outside its own namespace. Which ones is not looked into.
func (r rule) leavesNamespace() bool {
	return len(r.peers) == 0 || slices.ContainsFunc(r.peers, func(p networkingv1.NetworkPolicyPeer) bool { return p.NamespaceSelector != nil || p.IPBlock != nil })
}

// isolating returns the policies that limit a pod's traffic in one direction.
func (e exam) isolating(pod *corev1.Pod, direction networkingv1.PolicyType) (policies []networkingv1.NetworkPolicy) {
	for _, policy := range e.Policies.Value {
		if !pod.Spec.HostNetwork && policy.Namespace == pod.Namespace && slices.Contains(policy.Spec.PolicyTypes, direction) && survey.Selects(&policy.Spec.PodSelector, pod.Labels) {
			policies = append(policies, policy)
		}
	}
	return policies
}

// allowAny reports whether no policy isolates, or a rule of one passes the test.
func allowAny(policies []networkingv1.NetworkPolicy, direction networkingv1.PolicyType, test func(rule) bool) bool {
	return len(policies) == 0 || slices.ContainsFunc(policies, func(p networkingv1.NetworkPolicy) bool { return slices.ContainsFunc(rulesOf(p, direction), test) })
}

func policyNames(policies []networkingv1.NetworkPolicy) (names []string) {
	for _, policy := range policies {
		names = appendNew(names, policy.Namespace+"/"+policy.Name)
	}
	return names
}
