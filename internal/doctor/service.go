package doctor

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

const (
	udp = corev1.ProtocolUDP
	tcp = corev1.ProtocolTCP
)

func init() {
	register(analyzer{
		name: "the Service's ports", needs: []*input{serviceInput, podsInput}, uses: []*input{corefileInput, nodesInput},
		cluster: func(e exam) []finding.Finding { return slices.Concat(e.wrongPorts(udp, tcp), e.localTrafficOnly()) },
	})
}

// wrongPorts holds the Service's port 53 against the ports that the replicas listen on.
func (e exam) wrongPorts(protocols ...corev1.Protocol) []finding.Finding {
	service := e.Service.Value
	f := finding.Finding{Code: finding.ServiceMisrouted, Severity: finding.Warning, Object: e.serviceObject()}
	replicas := slices.DeleteFunc(e.inspected(), func(r *survey.Replica) bool { return len(r.ListensOn()) == 0 })
	if service == nil || len(replicas) == 0 {
		return nil
	}
	right := replicas[0].DNSPort(service)
	var patch []string
	for _, protocol := range protocols {
		i := survey.ServicePort(service, protocol)
		if i < 0 {
			f.Evidence = append(f.Evidence, fmt.Sprintf("it has no %s port 53", protocol))
			if len(service.Spec.Ports) == 1 && service.Spec.Ports[0].Name == "" { // of two ports, each needs a name
				patch = append(patch, `{"op":"add","path":"/spec/ports/0/name","value":"first"}`)
			}
			patch = append(patch, fmt.Sprintf(`{"op":"add","path":"/spec/ports/-","value":{"name":"%s-53","port":53,"protocol":%q,"targetPort":%d}}`,
				map[corev1.Protocol]string{udp: "udp", tcp: "tcp"}[protocol], protocol, right))
		} else {
			target := service.Spec.Ports[i].TargetPort
			missed := group(slices.DeleteFunc(slices.Clone(replicas), func(r *survey.Replica) bool {
				return slices.Contains(r.ListensOn(), survey.PodPort(r.Pod, target, protocol))
			}))
			if len(missed) == 0 {
				continue
			}
			f.Evidence = append(f.Evidence, fmt.Sprintf("its %s port 53 has targetPort %s, but port %d is where these pods listen: %s",
				protocol, target.String(), missed[0].DNSPort(service), finding.List(missed.pods())))
			patch = append(patch, fmt.Sprintf(`{"op":"test","path":"/spec/ports/%[1]d/protocol","value":%[2]q},{"op":"replace","path":"/spec/ports/%[1]d/targetPort","value":%[3]d}`, i, protocol, right))
		}
		if protocol == udp {
			f.Severity = finding.Error
		}
	}
	if len(patch) == 0 {
		return nil
	}
	if f.Message = "The DNS Service does not send queries to the port that the replicas listen on."; f.Severity != finding.Error {
		f.Message = "The DNS Service does not pass TCP on to the replicas, so answers that are too large for UDP fail."
	}
	f.Fix = []string{e.kubectlHere("patch", "service", e.ServiceName, "--type=json", "-p", "["+strings.Join(patch, ",")+"]")}
	if slices.ContainsFunc(replicas, func(r *survey.Replica) bool { return !slices.Contains(r.ListensOn(), right) }) {
		f.Fix = []string{finding.Note("The replicas listen on different ports. Give each pod's port the same name, and make that name the targetPort.")}
	}
	f.Fix = append(f.Fix, ownerNote(service.ObjectMeta, "service.targetPorts")...)
	return []finding.Finding{f}
}

// localTrafficOnly finds the nodes that a Local traffic policy leaves with no replica.
func (e exam) localTrafficOnly() []finding.Finding {
	service := e.Service.Value
	if service == nil || service.Spec.InternalTrafficPolicy == nil || *service.Spec.InternalTrafficPolicy != corev1.ServiceInternalTrafficPolicyLocal {
		return nil
	}
	var without []string
	for _, node := range e.Nodes.Value {
		if survey.IsNodeReady(&node) && !slices.ContainsFunc(e.Pods.Value, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node.Name && survey.IsReady(&pod) }) {
			without = append(without, node.Name)
		}
	}
	if len(without) == 0 {
		return nil
	}
	return []finding.Finding{{
		Code: finding.ServiceMisrouted, Severity: finding.Error, Object: e.serviceObject(),
		Message:  "The DNS Service has internalTrafficPolicy Local, so queries from a node with no ready replica are dropped.",
		Evidence: []string{"such nodes: " + finding.List(without)},
		Fix:      append([]string{e.kubectlHere("patch", "service", e.ServiceName, "-p", `{"spec":{"internalTrafficPolicy":"Cluster"}}`)}, ownerNote(service.ObjectMeta, "")...),
	}}
}
