package doctor

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{
		name: "the clients' path", needs: []*input{probeInput},
		uses:    []*input{policiesInput, corefileInput, answersInput, nodesInput, kubeletsInput, logInput},
		cluster: exam.clientPath, replica: exam.probedReplica, unexplained: true,
	})
}

// clientPath names the layer from which paths fail. TCP is judged only where UDP works, since clients need it less.
func (e exam) clientPath() []finding.Finding {
	if e.Probe.Value == nil {
		return nil
	}
	findings := e.layers(udp)
	if len(e.paths(udp).lossy()) == 0 {
		for _, f := range e.layers(tcp) {
			f.Severity, f.Message = finding.Warning, f.Message+" Only TCP fails, which clients need for large answers."
			findings = append(findings, f)
		}
	}
	return slices.Concat(findings, e.podResolver(), e.probeGaps())
}

func (e exam) layers(protocol corev1.Protocol) []finding.Finding {
	return append(e.podNetwork(protocol), e.serviceProxy(protocol)...)
}

func (e exam) pathFinding(failing paths, message string, fix ...string) finding.Finding {
	object := e.serviceObject()
	if nodes := failing.nodes(); len(nodes) == 1 {
		object = "Node " + nodes[0]
	}
	return finding.Finding{Code: finding.ClientPath, Severity: finding.Error, Object: object, Message: message, Evidence: failing.quote(), Fix: fix}
}

// failsByItself reports whether a replica that no client reaches is no better through a port-forward, which needs no network.
func (e exam) failsByItself(r *survey.Replica, protocol corev1.Protocol) bool {
	probed := e.pathsTo(r, protocol)
	refused := len(probed.where(func(p probedPath) bool { return p.Cluster.Symptom == "REFUSED" })) > 0
	return len(probed) > 0 && len(probed.clear()) == 0 && (refused || r.Answers.Err != nil || answersOnlyErrors(r))
}

// podNetwork is about replicas that work, but not at their own address.
func (e exam) podNetwork(protocol corev1.Protocol) []finding.Finding {
	client := e.Probe.Value.Pod
	var failing paths
	var ends group
	suspects := e.isolating(client, egress)
	for _, r := range e.inspected() {
		if lost := e.cutOffFrom(r, protocol); len(lost) > 0 && !e.failsByItself(r, protocol) && len(e.shutIn(r)) == 0 {
			failing, ends, suspects = append(failing, lost...), append(ends, r), append(suspects, e.isolating(r.Pod, ingress)...)
		}
	}
	if len(failing) == 0 || e.probeLostAll() && len(e.shutOut(client.Namespace)) > 0 {
		return nil
	}
	f := e.pathFinding(failing, fmt.Sprintf("Pods on %s cannot reach the replicas on %s at their own addresses, so the pod network or a firewall drops the queries.", nodeList(failing.nodes()), ends.where()),
		finding.Note("%s", advice.PodNetwork), e.podsOn(failing[0].from))
	// A policy is the same on every node.
	if len(suspects) > 0 && !slices.ContainsFunc(ends, func(r *survey.Replica) bool { return len(e.pathsTo(r, protocol).clear()) > 0 }) {
		f.Code = finding.NetworkPolicy
		f.Message = fmt.Sprintf("No pod in namespace %s reaches the replicas on %s, on any node. The likeliest cause is a NetworkPolicy: %s.", client.Namespace, ends.where(), finding.List(policyNames(suspects)))
		f.Fix = []string{finding.Note("Allow port 53 over UDP and TCP between the clients and the replicas. If these policies do, check the pod network.")}
		for _, policy := range suspects {
			f.Fix = appendNew(f.Fix, e.kubectl("-n", policy.Namespace, "describe", "networkpolicy", policy.Name))
		}
	}
	return []finding.Finding{f}
}

// serviceProxy finds nodes where the Service loses more than the replicas behind it explain.
func (e exam) serviceProxy(protocol corev1.Protocol) []finding.Finding {
	all := e.paths(protocol)
	failing := all.via(survey.ViaService).lossy().where(func(p probedPath) bool {
		direct := all.via(survey.ViaReplica).from(p.from)
		return len(direct.lossy()) == 0 || p.Cluster.Dead() && len(direct.clear()) > len(direct.lossy())
	})
	if len(failing) == 0 || len(e.wrongPorts(protocol))+len(e.localTrafficOnly()) > 0 {
		return nil
	}
	f := e.pathFinding(failing, fmt.Sprintf("Pods on %s reach the replicas at their own addresses, but not at the Service's. The fault is in kube-proxy there, or what does its job.", nodeList(failing.nodes())),
		finding.Note("%s", advice.ServiceProxy))
	for _, node := range failing.nodes() {
		if f.Fix = append(f.Fix, e.podsOn(node)); e.hasNodeCache(node) {
			f.Evidence = appendNew(f.Evidence, "NodeLocal DNSCache runs there, and may take that address in kube-proxy's place")
		}
	}
	if left := len(e.Pods.Value) - len(e.Replicas); left > 0 {
		f.Evidence = append(f.Evidence, "it may also be one of the replicas beyond --max-replicas, which were not asked")
	}
	return []finding.Finding{f}
}

// podResolver finds nodes where all works but what the kubelet tells pods to use.
func (e exam) podResolver() []finding.Finding {
	all := e.paths(udp)
	failing := all.via(survey.ViaResolvConf).where(func(p probedPath) bool {
		here := all.from(p.from)
		return p.Cluster.Lost > 0 && len(here.lossy()) == 1 || p.Outside.Dead() && len(here.via(survey.ViaReplica).noOutside()) == 0
	})
	if len(failing) == 0 {
		return nil
	}
	f := e.pathFinding(failing, fmt.Sprintf("On %s, the replicas answer, but the nameserver in a pod's resolv.conf does not.", nodeList(failing.nodes())),
		finding.Note("That nameserver is the kubelet's clusterDNS. It must be the DNS Service's address, or that of a cache on the node which runs and has working upstreams."), e.podsOn(failing[0].from))
	for _, kubelet := range e.Kubelets.Value {
		if slices.Contains(failing.nodes(), kubelet.Node) {
			f.Evidence = append(f.Evidence, fmt.Sprintf("the kubelet's clusterDNS on %s is %s", kubelet.Node, strings.Join(kubelet.ClusterDNS, ", ")))
		}
	}
	return []finding.Finding{f}
}

// probedReplica is for a replica that fails clients, or whose upstream does, with no other sign of it.
func (e exam) probedReplica(r *survey.Replica) []fault {
	f := finding.Finding{Code: finding.NoUpstream, Severity: finding.Error}
	failing, says := e.pathsTo(r, udp).noOutside(), "answers cluster names but no outside name, so its upstream fails."
	switch overTCP := e.pathsTo(r, tcp).noOutside(); {
	case e.failsByItself(r, udp):
		f.Code, failing, says = finding.ClientPath, e.pathsTo(r, udp), "is Ready, but fails the queries of clients on every node."
	case len(failing) > 0 && len(failing) == len(e.pathsTo(r, udp).clear()):
	case len(overTCP) > 0 && len(overTCP) == len(e.pathsTo(r, tcp).clear()):
		f.Severity, failing, says = finding.Warning, overTCP, "answers no outside name over TCP, which its upstream must offer for large answers."
	default:
		return nil
	}
	return []fault{func(g group) finding.Finding {
		f := f
		f.Message, f.Evidence = g.subject()+" "+says, failing.quote()
		switch {
		case f.Code == finding.ClientPath:
			f.Fix = []string{finding.Note("See whether it hangs, lacks CPU, or has an acl, view or bind that leaves clients out."), e.kubectlHere("describe", "pod", g[0].Pod.Name), e.logsOf(g[0])}
		case f.Severity == finding.Error:
			f.Evidence = append(f.Evidence, "if this cluster is not meant to resolve names below "+strings.TrimSuffix(e.OutsideName, ".")+", pass --outside-name")
			f.Fix = e.otherUpstream(g, r, ".", e.likeliestUpstream(r, "."), true)
			fallthrough
		default:
			f.Fix = append(f.Fix, finding.Note("Check the upstreams, and any firewall or NetworkPolicy on the way to them. The log may name one:"), e.logsOf(g[0]))
		}
		return f
	}}
}

// probeGaps says what the probe left out.
func (e exam) probeGaps() (findings []finding.Finding) {
	probe := e.Probe.Value
	if probe.NoOutside != "" {
		findings = append(findings, asInfo(skipped(e.serviceObject(), "The probe asked for no outside name: "+probe.NoOutside+".", finding.Note("Clear that up, then probe again."))))
	}
	var failed []string
	var first error
	for _, node := range probe.Nodes {
		if node.Err != nil {
			if failed = append(failed, node.Node); first == nil {
				first = node.Err
			}
		}
	}
	if first != nil {
		findings = append(findings, e.skippedRead(e.serviceObject(), fmt.Sprintf("The clients' path was not tested from %s.", nodeList(failed)), first,
			permission{"create, get and delete pods, and to create pods/portforward,", "namespace " + probe.Pod.Namespace + " (or name another with --probe-namespace)"}))
	}
	return findings
}

// scope tells a reader how far an all-clear goes.
func (e exam) scope() string {
	switch nodes := e.paths(udp).nodes(); {
	case len(nodes) > 0:
		return fmt.Sprintf("The clients' path was tested from %d of %s: %s.", len(nodes), finding.Count(max(len(nodes), len(e.Nodes.Value)), "node"), strings.Join(nodes, ", "))
	case e.Probe.Value == nil && e.Probe.Err == nil:
		return "The clients' path was not tested: --probe does that."
	}
	return ""
}
