package doctor

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{
		name: "the servers of volumes", cluster: exam.volumes,
		uses: []*input{volumesInput, pendingPodsInput, mountEventsInput, servicesInput, daemonSetsInput, corefileInput},
	})
}

var resolveFailure = regexp.MustCompile(`(?i)failed to resolve|could not resolve|cannot resolve|name or service not known|name resolution|no such host|unknown host|server name not found`)

// mount is a volume whose server is named rather than numbered.
type mount struct {
	object    string
	namespace string // of the pods that use it
	host      string
	inDriver  bool // a CSI driver resolves the name, often with cluster DNS
	waiting   []*corev1.Pod
}

// volumes looks at PersistentVolumes and at pods that are Pending: a pod that runs has mounted its volumes.
func (e exam) volumes() []finding.Finding {
	var findings []finding.Finding
	mounts := e.mounts()
	for _, m := range mounts {
		if f, found := e.unresolvable(m); found {
			findings = append(findings, f)
		}
	}
	const shown = 10
	if findings = finding.Sorted(findings); len(findings) > shown {
		last := &findings[shown-1]
		last.Evidence = append(last.Evidence, finding.Count(len(findings)-shown, "further volume")+" with such a server")
		findings = findings[:shown]
	}
	return findings
}

func (e exam) mounts() []mount {
	var mounts []mount
	add := func(m mount, servers []string) {
		for _, server := range servers {
			if m.host = hostOf(server); m.host != "" {
				mounts = append(mounts, m)
			}
		}
	}
	claimants := map[[2]string][]*corev1.Pod{}
	for i := range e.PendingPods.Value {
		pod := &e.PendingPods.Value[i]
		for _, v := range pod.Spec.Volumes {
			if claim := v.PersistentVolumeClaim; claim != nil {
				key := [2]string{pod.Namespace, claim.ClaimName}
				claimants[key] = append(claimants[key], pod)
			}
			add(mount{object: podObject(pod), namespace: pod.Namespace, inDriver: v.CSI != nil, waiting: []*corev1.Pod{pod}}, inlineServers(v.VolumeSource))
		}
	}
	for _, volume := range e.Volumes.Value {
		m := mount{object: "PersistentVolume " + volume.Name, inDriver: volume.Spec.CSI != nil}
		if claim := volume.Spec.ClaimRef; claim != nil {
			m.namespace, m.waiting = claim.Namespace, claimants[[2]string{claim.Namespace, claim.Name}]
		}
		add(m, persistentServers(volume.Spec.PersistentVolumeSource))
	}
	return mounts
}

func inlineServers(v corev1.VolumeSource) []string {
	switch {
	case v.NFS != nil:
		return []string{v.NFS.Server}
	case v.ISCSI != nil:
		return append([]string{v.ISCSI.TargetPortal}, v.ISCSI.Portals...)
	case v.CephFS != nil:
		return v.CephFS.Monitors
	case v.RBD != nil:
		return v.RBD.CephMonitors
	case v.FlexVolume != nil:
		return driverServers(v.FlexVolume.Options)
	case v.CSI != nil:
		return driverServers(v.CSI.VolumeAttributes)
	}
	return nil
}

func persistentServers(v corev1.PersistentVolumeSource) []string {
	switch {
	case v.NFS != nil:
		return []string{v.NFS.Server}
	case v.ISCSI != nil:
		return append([]string{v.ISCSI.TargetPortal}, v.ISCSI.Portals...)
	case v.CephFS != nil:
		return v.CephFS.Monitors
	case v.RBD != nil:
		return v.RBD.CephMonitors
	case v.FlexVolume != nil:
		return driverServers(v.FlexVolume.Options)
	case v.CSI != nil:
		return driverServers(v.CSI.VolumeAttributes)
	}
	return nil
}

// driverServers knows the keys of the common NFS, SMB and iSCSI drivers.
func driverServers(options map[string]string) []string {
	return []string{options["server"], options["source"], options["networkPath"], options["targetPortal"]}
}

// hostOf takes the name from "host", "host:port" or "//host/share". It is empty for an address.
func hostOf(server string) string {
	host, _, _ := strings.Cut(strings.TrimLeft(strings.TrimSpace(server), "/"), "/")
	if withoutPort, _, err := net.SplitHostPort(host); err == nil {
		host = withoutPort
	}
	if _, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return ""
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// knownOnlyInCluster says what kind of name host is, and its Service if it has one. The kind is empty for any other name.
func (e exam) knownOnlyInCluster(m mount) (kind string, service *corev1.Service) {
	name, domain := dns.Fqdn(m.host), "cluster.local."
	var stubs []string
	for _, r := range e.inspected() {
		_, zone := survey.ClusterZone(r.Config())
		domain = cmp.Or(zone, domain)
		for _, block := range r.Config().Blocks {
			stubs = append(stubs, block.Zones...)
			for _, forward := range block.Forwards {
				stubs = append(stubs, forward.Zone)
			}
		}
	}
	for i := range e.Services.Value {
		s := &e.Services.Value[i]
		short := s.Name + "." + s.Namespace
		if strings.HasPrefix(m.host, s.Name) && (name == short+".svc."+domain || m.host == short+".svc" || m.host == short || m.host == s.Name && s.Namespace == m.namespace) {
			return "a cluster name", s
		}
	}
	if dnsname.Under(name, domain) || dnsname.Under(name, "svc.") {
		return "a cluster name", nil
	}
	for _, stub := range stubs {
		if stub != "." && dnsname.Under(name, stub) {
			return "in the Corefile's stub domain " + strings.TrimSuffix(stub, "."), nil
		}
	}
	return "", nil
}

func (e exam) unresolvable(m mount) (finding.Finding, bool) {
	kind, service := e.knownOnlyInCluster(m)
	if kind == "" {
		return finding.Finding{}, false
	}
	f := finding.Finding{
		Code: finding.NodeCannotResolve, Severity: finding.Warning, Object: m.object,
		Message: fmt.Sprintf("The volume's server %s is %s. The node mounts it with its own resolver, which does not ask cluster DNS unless it was set up to.", m.host, kind),
	}
	for _, pod := range m.waiting {
		failed := func(event *corev1.Event) bool {
			return event.InvolvedObject.UID == pod.UID && strings.Contains(strings.ToLower(event.Message), m.host)
		}
		if event := lastEvent(e.MountEvents.Value, func(event *corev1.Event) bool { return failed(event) && resolveFailure.MatchString(event.Message) }); event != nil {
			f.Severity, f.Evidence = finding.Error, []string{podObject(pod) + " " + e.quoteEvent(mountOutput(event))}
			f.Message = fmt.Sprintf("Node %s cannot resolve the volume's server %s, which is %s, so the mount fails.", pod.Spec.NodeName, m.host, kind)
			break
		} else if event := lastEvent(e.MountEvents.Value, failed); event != nil {
			f.Evidence = []string{podObject(pod) + " " + e.quoteEvent(mountOutput(event))}
		}
	}
	resolver := slices.ContainsFunc(e.DaemonSets.Value, func(set survey.DaemonSet) bool {
		return isNodeResolver(set.DaemonSet) && set.Status.NumberReady > 0 && set.Status.NumberReady == set.Status.DesiredNumberScheduled
	})
	// The node resolver has no search path, and knows only full names.
	partial := service != nil && !strings.Contains(m.host, ".svc.")
	if f.Severity != finding.Error && (m.inDriver || resolver && !partial) {
		return f, false
	}
	f.Fix = []string{finding.Note("On a node, this shows whether it resolves:"), finding.Command("getent", "hosts", "--", m.host)}
	if service != nil && service.Spec.ClusterIP != "" && service.Spec.ClusterIP != corev1.ClusterIPNone {
		f.Fix = append(f.Fix, finding.Note("If not, recreate the volume with the Service's address, %s, as its server.", service.Spec.ClusterIP))
	} else {
		f.Fix = append(f.Fix, finding.Note("If not, recreate the volume with an address as its server."))
	}
	lasting := "Or use the full name, install loopguard's chart with node.enabled=true, and list the node's own address first in its resolv.conf."
	if resolver {
		lasting = "Or use the full name, and list the node's own address first in its resolv.conf: loopguard's node resolver runs there."
	}
	f.Fix = append(f.Fix, finding.Note("%s Never list the cluster DNS address there: that makes a loop.", lasting))
	return f, true
}

// mountOutput drops the long command line that comes before mount's own words.
func mountOutput(event *corev1.Event) *corev1.Event {
	short := *event
	if _, output, found := strings.Cut(event.Message, "Output: "); found {
		short.Message = output
	}
	return &short
}
