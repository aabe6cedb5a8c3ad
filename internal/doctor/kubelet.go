package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/logline"
)

const (
	// ownResolvConf is for a node that keeps no list of its real nameservers.
	ownResolvConf = "/etc/kubernetes/resolv.conf"
	thenFromHere  = "Then, from here:"
)

// kubeletOn has no ResolvConf if that kubelet could not be read.
func (e exam) kubeletOn(node string) survey.Kubelet {
	if i := slices.IndexFunc(e.Kubelets.Value, func(k survey.Kubelet) bool { return k.Node == node }); i >= 0 && node != "" {
		return e.Kubelets.Value[i]
	}
	return survey.Kubelet{}
}

func (e exam) resolvConfOn(node string) string {
	return cmp.Or(*cmp.Or(e.kubeletOn(node).ResolvConf, new("")), check.SystemResolvConf)
}

func (e exam) quoteResolvConf(node string) string {
	if path := e.kubeletOn(node).ResolvConf; path != nil {
		return fmt.Sprintf("the kubelet's resolvConf on %s is %s", node, cmp.Or(*path, "empty"))
	}
	return fmt.Sprintf("the kubelet's resolvConf on %s could not be read (that takes get nodes/proxy), and is taken to be %s", node, check.SystemResolvConf)
}

// fixOnNode is for an upstream from the file that the kubelet copies into a pod when it creates it.
func (e exam) fixOnNode(f *finding.Finding, g group, r *survey.Replica, l loop, cause advice.LoopCause) {
	node := r.Pod.Spec.NodeName
	is, current := e.quoteResolvConf(node), e.resolvConfOn(node)
	if cause == advice.Loopback && !l.upstream.IsValid() { // all that stock loop says is that the query came over loopback
		f.Evidence, cause = append(f.Evidence, "the query came back over loopback, so the file names a local resolver: most often 127.0.0.53"), advice.SystemdResolved
	}
	wanted := cmp.Or(cause.RealResolvConf(), ownResolvConf)
	started, podStarted := e.kubeletOn(node).Started, cmp.Or(r.Pod.Status.StartTime, &r.Pod.CreationTimestamp)
	if (current == wanted || current == ownResolvConf) && cause != advice.ResolvedSetting && (started.IsZero() || !started.Before(podStarted.Time)) {
		f.Evidence = append(f.Evidence, is+", as it should be, but a pod keeps the copy that it was created with")
		f.Fix = append([]string{finding.Note("Recreate the pod. If the new one loops too, run doctor again.")}, e.recreate(g)...)
		if started.IsZero() {
			f.Fix[0] = finding.Note("Recreate the pod. If the new one loops too, that file names the looping address: take it out.")
		}
		return
	}
	if f.Severity == finding.Error {
		f.Fix = e.otherUpstream(g, r, l.zone, l.upstream, false)
	}
	var steps func(node string) []string
	switch {
	case cause == advice.ResolvedSetting: // so resolved's other resolv.conf would loop too
		f.Fix = slices.Concat(f.Fix, []string{finding.Note("%s", cause.Fix(advice.InKubernetes))}, g.onNodes(func(string) []string { return []string{"resolvectl status"} }))
		return
	case cause == advice.MiddleBox:
		f.Evidence = append(f.Evidence, is+"; it should name a file with nameservers that do not forward to cluster DNS")
		steps = func(node string) []string {
			return []string{
				finding.Command("grep", "nameserver", e.resolvConfOn(node)),
				finding.Note("One of these is cluster DNS, or a dnsmasq or router that sends zone %q there. A firewall rule that redirects port 53 does the same. Stop that, or take it out of the file.", l.zone),
			}
		}
	case current == wanted || current == ownResolvConf:
		f.Evidence = append(f.Evidence, is+", as it should be, but that file named the looping address when the pod was created")
		steps = func(string) []string {
			return []string{finding.Note("Take the looping address out of %s, or whatever writes it.", current)}
		}
	default:
		f.Evidence = append(f.Evidence, is+"; it should be "+wanted)
		f.Fix = append(f.Fix, finding.Note("%s The lasting fix gives the kubelet a file with the real nameservers. Do one node at a time.", cause.InPod()))
		steps = func(node string) []string {
			if wanted == ownResolvConf {
				return append(copyWithout(e.resolvConfOn(node), l), pointKubeletAt(wanted)...)
			}
			return pointKubeletAt(wanted)
		}
	}
	f.Fix = slices.Concat(f.Fix, g.onNodes(steps), []string{finding.Note(thenFromHere)}, e.recreate(g))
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
		finding.Note("%s", advice.KubeadmRewritesKubelet),
	}
}
