package doctor

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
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

// loopFault words a loop as "KIND on NODES: DETAIL".
func (e exam) loopFault(r *survey.Replica, l loop, severity finding.Severity, kind, detail string) fault {
	return func(g group) finding.Finding {
		f := finding.Finding{Code: finding.ForwardLoop, Severity: severity, Message: fmt.Sprintf("%s on %s: %s", kind, g.where(), detail), Evidence: slices.Clone(l.evidence)}
		e.fixLoop(&f, g, r, l)
		return f
	}
}

// fixLoop adds the fix, which depends on where the upstream was written.
func (e exam) fixLoop(f *finding.Finding, g group, r *survey.Replica, l loop) {
	cause := e.causeOf(r, l)
	switch {
	case fromNode(r, l):
		e.fixOnNode(f, g, r, l, cause)
	case inResolvConf(r, l) && usesClusterDNS(r.Pod):
		f.Evidence = append(f.Evidence, fmt.Sprintf("the pod has dnsPolicy %s, which puts the cluster DNS address into its resolv.conf", r.Pod.Spec.DNSPolicy))
		f.Fix = e.change(g, "", "patch", "-p", podSpecPatch(`{"dnsPolicy":"Default"}`))
	case inResolvConf(r, l):
		f.Fix = append([]string{finding.Note("Name the real nameservers in the pod's dnsConfig.")}, e.change(g, "", "edit")...)
	case l.origin == corefile.FallbackEnv:
		f.Fix = append([]string{finding.Note("Set %s to a nameserver that does not lead back here.", corefile.FallbackEnv)}, e.change(g, "fallback", "edit")...)
	default:
		where := l.origin
		if target, written := writtenIn(r.Config(), l.upstream); written {
			where = check.Object(target.Position)
		} else if _, forward := forwardFor(r.Config(), l.zone); forward != nil && where == "" {
			where = check.Object(forward.Position)
		}
		f.Evidence = append(f.Evidence, "the upstream is named in "+where)
		if cause != advice.MiddleBox && cause != advice.ResolvedSetting { // the other causes' advice is about a node's resolv.conf
			cause = advice.OwnAddress
		}
		f.Fix = append([]string{finding.Note("%s", cause.Fix(advice.InKubernetes))}, e.editCorefile(r, where)...)
	}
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
