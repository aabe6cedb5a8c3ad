package doctor

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{
		name: "NetworkPolicies", needs: []*input{policiesInput, serviceInput}, uses: []*input{corefileInput, probeInput},
		replica: exam.isolatedReplica, cluster: exam.isolatedClients,
	})
}

// shutIn returns the policies that keep clients' queries from a replica.
func (e exam) shutIn(r *survey.Replica) []networkingv1.NetworkPolicy {
	policies := e.isolating(r.Pod, ingress)
	if allowAny(policies, ingress, func(rule rule) bool {
		return rule.leavesNamespace() && rule.opens(udp, r.DNSPort(e.Service.Value), r.Pod)
	}) {
		return nil
	}
	return policies
}

func (e exam) isolatedReplica(r *survey.Replica) (faults []fault) {
	if policies := e.shutIn(r); len(policies) > 0 {
		f := policyFinding(policies, finding.Error, "The replicas accept no query from other namespaces, since no NetworkPolicy that selects them allows it.")
		if probed := e.pathsTo(r, udp); len(probed) == 0 {
			f.Evidence = append(f.Evidence, "--probe shows whether the network plugin enforces that")
		} else if len(e.cutOffFrom(r, udp)) == 0 && e.Probe.Value.Pod.Namespace != r.Pod.Namespace {
			f.Severity, f.Evidence = finding.Warning, append(f.Evidence, "yet the probe got answers: the network plugin does not enforce it, or has a policy of its own that allows them")
		}
		spec := networkingv1.NetworkPolicySpec{Ingress: []networkingv1.NetworkPolicyIngressRule{{Ports: dnsPorts(r.DNSPort(e.Service.Value))}}}
		f.Fix = e.allow(policies[0], "in", ingress, e.Service.Value.Spec.Selector, spec)
		faults = append(faults, same(f))
	}
	policies, needed := e.isolating(r.Pod, egress), e.outboundPorts(r)
	var closed []string
	for _, what := range slices.Sorted(maps.Keys(needed)) {
		if !allowAny(policies, egress, func(rule rule) bool {
			return slices.ContainsFunc(needed[what], func(p networkingv1.NetworkPolicyPort) bool { return rule.opens(*p.Protocol, p.Port.IntVal, nil) })
		}) {
			closed = append(closed, what)
		}
	}
	if len(closed) > 0 { // what follows from it has findings of its own, as errors
		f := policyFinding(policies, finding.Warning, fmt.Sprintf("The replicas may not connect to %s, since no NetworkPolicy that selects them allows it.", strings.Join(closed, " or ")))
		var spec networkingv1.NetworkPolicySpec
		for _, what := range slices.Sorted(maps.Keys(needed)) {
			spec.Egress = append(spec.Egress, networkingv1.NetworkPolicyEgressRule{Ports: needed[what]})
		}
		f.Fix = e.allow(policies[0], "out", egress, e.Service.Value.Spec.Selector, spec)
		faults = append(faults, same(f))
	}
	return faults
}

// outboundPorts are those that a replica connects to, by what is there.
func (e exam) outboundPorts(r *survey.Replica) map[string][]networkingv1.NetworkPolicyPort {
	needed := map[string][]networkingv1.NetworkPolicyPort{}
	var upstream []int32
	for _, to := range routes(r) {
		for _, target := range to.To {
			if target.Kind == corefile.Address {
				upstream = appendNew(upstream, int32(target.Addr.Port()))
			} else {
				upstream = appendNew(upstream, 53)
			}
		}
	}
	if len(upstream) > 0 {
		needed["their upstreams"] = dnsPorts(upstream...)
	}
	if block, _ := survey.ClusterZone(r.Config()); block != nil {
		// Network plugins differ in whether they see the Service's port or the API server's.
		api := []int32{443, 6443}
		for _, address := range e.APIAddresses.Value {
			if own, err := netip.ParseAddrPort(address); err == nil {
				api = appendNew(api, int32(own.Port()))
			}
		}
		needed["the Kubernetes API"] = policyPorts(tcp, api...)
	}
	return needed
}

// shutOut returns the policies that leave no pod of a namespace a way to DNS.
func (e exam) shutOut(namespace string) []networkingv1.NetworkPolicy {
	var all []networkingv1.NetworkPolicy
	for i := range e.Policies.Value {
		if e.Policies.Value[i].Namespace == namespace {
			all = append(all, e.Policies.Value[i])
		}
	}
	if allowAny(all, egress, func(rule rule) bool {
		return slices.ContainsFunc(e.servedPorts(), func(port int32) bool { return rule.opens(udp, port, nil) }) && (rule.leavesNamespace() || namespace == e.Namespace)
	}) {
		return nil
	}
	return slices.DeleteFunc(all, func(p networkingv1.NetworkPolicy) bool {
		return !slices.Contains(p.Spec.PolicyTypes, egress) || p.Spec.PodSelector.Size() > 0
	})
}

func (e exam) servedPorts() []int32 {
	ports := []int32{53}
	for _, r := range e.inspected() {
		ports = appendNew(ports, r.DNSPort(e.Service.Value))
	}
	return ports
}

// isolatedClients is an error only with the probe's word, since a namespace may be cut off on purpose.
func (e exam) isolatedClients() (findings []finding.Finding) {
	var namespaces []string
	for _, policy := range e.Policies.Value {
		namespaces = appendNew(namespaces, policy.Namespace)
	}
	const shown = 5
	for _, namespace := range namespaces {
		policies := e.shutOut(namespace)
		if len(policies) == 0 {
			continue
		}
		f := policyFinding(policies, finding.Warning, fmt.Sprintf("No pod in namespace %s may ask cluster DNS, since no NetworkPolicy there allows it.", namespace))
		if probe := e.Probe.Value; probe != nil && probe.Pod.Namespace == namespace && e.probeLostAll() {
			f.Severity, f.Evidence = finding.Error, append(f.Evidence, "the probe's pods there got no answer")
		}
		// Any peer, since a node's cache or the Service's address may stand between a client and the replicas.
		spec := networkingv1.NetworkPolicySpec{Egress: []networkingv1.NetworkPolicyEgressRule{{Ports: dnsPorts(e.servedPorts()...)}}}
		f.Fix = append([]string{finding.Note("If its pods are meant to have DNS, this opens the DNS ports to them, at any address.")}, e.allow(policies[0], "clients", egress, nil, spec)...)
		findings = append(findings, f)
	}
	if findings = finding.Sorted(findings); len(findings) > shown {
		findings[shown-1].Evidence = append(findings[shown-1].Evidence, finding.Count(len(findings)-shown, "further namespace")+" with such a policy")
		findings = findings[:shown]
	}
	return findings
}

func policyFinding(policies []networkingv1.NetworkPolicy, severity finding.Severity, message string) finding.Finding {
	names := policyNames(policies)
	return finding.Finding{
		Code: finding.NetworkPolicy, Severity: severity, Object: "NetworkPolicy " + names[0], Message: message,
		Evidence: []string{"the policies that apply: " + finding.List(names)},
	}
}

// allow adds a policy for only those pods that beside isolates already: for any other, it would be the first, and so deny the rest.
func (e exam) allow(beside networkingv1.NetworkPolicy, suffix string, direction networkingv1.PolicyType, podLabels map[string]string, spec networkingv1.NetworkPolicySpec) []string {
	spec.PolicyTypes, spec.PodSelector = []networkingv1.PolicyType{direction}, *beside.Spec.PodSelector.DeepCopy()
	for key, value := range podLabels {
		metav1.AddLabelToSelector(&spec.PodSelector, key, value)
	}
	policy := networkingv1.NetworkPolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy"},
		ObjectMeta: metav1.ObjectMeta{Namespace: beside.Namespace, Name: beside.Name + "-allow-dns-" + suffix}, Spec: spec,
	}
	fix := []string{finding.Command("echo", toJSON(policy)) + " | " + e.kubectl("apply", "-f", "-")}
	if where := source(beside.ObjectMeta, ""); where != "" {
		fix = append(fix, finding.Note("Keep that rule with the policy that it completes: add it to %s.", where))
	}
	return fix
}

func dnsPorts(numbers ...int32) []networkingv1.NetworkPolicyPort {
	return append(policyPorts(udp, numbers...), policyPorts(tcp, numbers...)...)
}

func policyPorts(protocol corev1.Protocol, numbers ...int32) (ports []networkingv1.NetworkPolicyPort) {
	for _, number := range numbers {
		ports = append(ports, networkingv1.NetworkPolicyPort{Protocol: &protocol, Port: new(intstr.FromInt32(number))})
	}
	return ports
}
