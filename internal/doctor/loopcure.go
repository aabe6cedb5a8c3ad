package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/logline"
)

const (
	networkManagerResolvConf = "/run/NetworkManager/no-stub-resolv.conf"
	// ownResolvConf is for a node that keeps no list of its real nameservers.
	ownResolvConf = "/etc/kubernetes/resolv.conf"
)

// inResolvConf reports whether the looping upstream comes from the pod's resolv.conf.
func inResolvConf(r *survey.Replica, l loop) bool {
	if l.origin != "" {
		return strings.HasPrefix(l.origin, check.SystemResolvConf+" ")
	}
	_, written := writtenIn(r.Config(), l.upstream)
	_, forward := forwardFor(r.Config(), l.zone)
	return !written && (forward == nil || readsResolvConf(forward))
}

// fromNode reports whether the looping upstream comes from the file that the kubelet copies.
func fromNode(r *survey.Replica, l loop) bool {
	spec := r.Pod.Spec
	inSpec := spec.DNSPolicy == corev1.DNSNone || spec.DNSConfig != nil && slices.Contains(spec.DNSConfig.Nameservers, l.upstream.Addr().String())
	return inResolvConf(r, l) && !usesClusterDNS(r.Pod) && !inSpec
}

// loopFinding adds the cure, which depends on where the upstream was written.
func (e exam) loopFinding(r *survey.Replica, l loop, severity finding.Severity, message string) finding.Finding {
	f := finding.Finding{Code: finding.ForwardLoop, Severity: severity, Object: podObject(r.Pod), Message: message, Evidence: l.evidence}
	cause := e.causeOf(r, l)
	switch {
	case fromNode(r, l):
		e.cureOnNode(&f, r, l, cause)
	case inResolvConf(r, l) && usesClusterDNS(r.Pod):
		f.Evidence = append(f.Evidence, fmt.Sprintf("the pod has dnsPolicy %s, which puts the cluster DNS address into its resolv.conf", r.Pod.Spec.DNSPolicy))
		f.Fix = []string{e.kubectlHere("patch", workload(r.Pod), "-p", `{"spec":{"template":{"spec":{"dnsPolicy":"Default"}}}}`)}
	case inResolvConf(r, l):
		f.Fix = []string{finding.Note("Name the real nameservers in the pod's dnsConfig."), e.kubectlHere("edit", workload(r.Pod))}
	case l.origin == corefile.FallbackEnv:
		f.Fix = []string{finding.Note("Set %s to a nameserver that does not lead back here.", corefile.FallbackEnv), e.kubectlHere("edit", workload(r.Pod))}
	default:
		where := l.origin
		if target, written := writtenIn(r.Config(), l.upstream); written {
			where = check.Object(target.Position)
		} else if _, forward := forwardFor(r.Config(), l.zone); forward != nil && where == "" {
			where = check.Object(forward.Position)
		}
		f.Evidence = append(f.Evidence, "the upstream is named in "+where)
		cure := "That address leads to cluster DNS itself: name the real nameservers instead."
		if cause == advice.MiddleBox || cause == advice.ResolvedSetting {
			cure = cause.Fix(advice.InKubernetes)
		}
		f.Fix = []string{finding.Note("%s", cure), e.editCorefile(r, where)}
	}
	return f
}

func (e exam) causeOf(r *survey.Replica, l loop) advice.LoopCause {
	switch {
	case l.upstream.IsValid() && slices.Contains(e.ServiceAddresses(), l.upstream.Addr()):
		return advice.ClusterDNS
	case l.cause != "":
		return l.cause
	case l.upstream.IsValid():
		return advice.CauseOf(l.upstream, "", advice.Surroundings{Own: r.Server(e.Snapshot).Own})
	case l.source.IsLoopback():
		return advice.Loopback
	}
	return advice.MiddleBox
}

func (e exam) resolvConfOn(node string) (string, error) {
	path, err := e.KubeletResolvConf(node)
	if err != nil {
		e.unreadKubelets[node] = err
	}
	return path, err
}

func (e exam) cureOnNode(f *finding.Finding, r *survey.Replica, l loop, cause advice.LoopCause) {
	node := r.Pod.Spec.NodeName
	current, err := e.resolvConfOn(node)
	is := fmt.Sprintf("the kubelet's resolvConf on %s is %s", node, cmp.Or(current, "empty"))
	if err != nil {
		is = fmt.Sprintf("the kubelet's resolvConf on %s could not be read, and is taken to be %s", node, check.SystemResolvConf)
	}
	current = cmp.Or(current, check.SystemResolvConf)
	if cause == advice.ResolvedSetting { // so resolved's other resolv.conf would loop too
		f.Fix = []string{finding.Note("On node %s: %s", node, cause.Fix(advice.InKubernetes)), finding.Command("resolvectl", "status")}
		return
	}
	if cause == advice.MiddleBox {
		f.Evidence = append(f.Evidence, is+"; it should name a file with nameservers that do not forward to cluster DNS")
		f.Fix = []string{
			finding.Note("On node %s, see which nameservers the pod was given:", node), finding.Command("grep", "nameserver", current),
			finding.Note("One of them is cluster DNS, or a dnsmasq or router that sends zone %q there. A firewall rule that redirects port 53 does the same. Stop that, or take it out of the file. Then, from here:", l.zone),
			e.recreate(r),
		}
		return
	}
	wanted, explanation := ownResolvConf, ""
	switch cause {
	case advice.SystemdResolved:
		wanted, explanation = advice.SystemdResolvConf, "That address is systemd-resolved's stub, which a pod cannot reach."
	case advice.LocalDnsmasq:
		wanted, explanation = networkManagerResolvConf, "That address is a local dnsmasq, usually NetworkManager's, which a pod cannot reach."
	case advice.DockerResolver:
		explanation = "That address is Docker's embedded resolver, which exists only in the node's own container."
	case advice.Loopback:
		if explanation = "In a pod, a loopback address is the pod itself."; !l.upstream.IsValid() {
			wanted, explanation = advice.SystemdResolvConf, "The query came back over loopback, so the file names a local resolver: most often systemd-resolved's stub, 127.0.0.53."
		}
	default:
		explanation = "Cluster DNS must not be among its own nameservers."
	}
	if wanted == current {
		f.Evidence = append(f.Evidence, is+", as it should be, but that file named the looping address when the pod was created")
		f.Fix = []string{finding.Note("On node %s, take the looping address out of whatever writes %s. Then, from here:", node, current), e.recreate(r)}
		return
	}
	f.Evidence = append(f.Evidence, is+"; it should be "+wanted)
	f.Fix = []string{finding.Note("%s", explanation), finding.Note("On node %s:", node)}
	if wanted == ownResolvConf {
		f.Fix = append(f.Fix, copyWithout(current, l)...)
	}
	f.Fix = slices.Concat(f.Fix, pointKubeletAt(wanted), []string{finding.Note("Then, from here:"), e.recreate(r)})
}

// copyWithout writes ownResolvConf: the node's file less the looping server, plus the fallback that is known to work.
func copyWithout(current string, l loop) []string {
	lines := []string{
		"sudo mkdir -p /etc/kubernetes",
		finding.Command("grep", "-vwF", "-e", l.upstream.Addr().String(), current) + " | sudo tee " + ownResolvConf,
	}
	if l.serving == logline.ServingFallback && l.standIn == netip.AddrPortFrom(l.standIn.Addr(), 53) {
		lines = append(lines, finding.Command("echo", "nameserver "+l.standIn.Addr().String())+" | sudo tee -a "+ownResolvConf)
	}
	return lines
}

// pointKubeletAt changes nothing unless the file lists a nameserver and the kubelet takes the setting from a YAML file.
func pointKubeletAt(path string) []string {
	return []string{
		`config=$(ps -o args= -C kubelet | sed -n '/--resolv-conf/!s/.* --config[= ]\([^ ]*\).*/\1/p')`,
		`grep -q '^nameserver' ` + path + ` && sudo grep -q '^kind: KubeletConfiguration' "$config" &&`,
		`  sudo sed -i -e '$a resolvConf: ` + path + `' -e '/^resolvConf:/d' "$config" && sudo systemctl restart kubelet ||`,
		`  echo 'Not done: list the real nameservers in a file, and set the kubelet option resolvConf (or its flag --resolv-conf) to it.'`,
	}
}
