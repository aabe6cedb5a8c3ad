package doctor

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/internal/doctor/survey"
)

// observedUpstreams are those that forward has used under the present Corefile.
func observedUpstreams(r *survey.Replica) []netip.AddrPort {
	var upstreams []netip.AddrPort
	add := func(text string) {
		if upstream, err := netip.ParseAddrPort(text); err == nil {
			upstreams = appendNew(upstreams, upstream)
		}
	}
	log, reloaded := sinceReload(r)
	for _, line := range log {
		if failure := errorLine.FindStringSubmatch(line.Text); failure != nil {
			if address := failedAddress.FindStringSubmatch(failure[2]); address != nil {
				add(address[1])
			}
		}
	}
	// Series outlive the Corefile that made them, so after a reload they count only beside a storm.
	if _, storm := log.Last(overflowLine); storm != nil || !reloaded && len(r.Metrics.Value["coredns_reload_version_info"]) == 0 {
		for _, name := range []string{"coredns_proxy_conn_cache_misses_total", "coredns_proxy_request_duration_seconds", "coredns_forward_requests_total"} {
			for _, sample := range r.Metrics.Value[name] {
				add(sample.Labels["to"])
			}
		}
	}
	return upstreams
}

// forwardFor returns the forward that takes a zone's queries, or nil.
func forwardFor(config *check.Config, zone string) (*check.Block, *corefile.Forward) {
	var found *check.Block
	var forward *corefile.Forward
	longest := 0
	for _, block := range config.Blocks {
		index := slices.IndexFunc(block.Forwards, func(f corefile.Forward) bool { return f.Matches(zone) })
		for _, served := range block.Zones {
			if index >= 0 && dnsname.Under(zone, served) && len(served) > longest {
				found, forward, longest = block, &block.Forwards[index], len(served)
			}
		}
	}
	return found, forward
}

func readsResolvConf(forward *corefile.Forward) bool {
	return slices.ContainsFunc(forward.To, func(t corefile.Target) bool { return t.Path == check.SystemResolvConf })
}

func writtenIn(config *check.Config, upstream netip.AddrPort) (corefile.Target, bool) {
	for _, block := range config.Blocks {
		for _, forward := range block.Forwards {
			if i := slices.IndexFunc(forward.To, func(t corefile.Target) bool { return t.Addr == upstream }); i >= 0 && upstream.IsValid() {
				return forward.To[i], true
			}
		}
	}
	return corefile.Target{}, false
}

// usesClusterDNS reports whether the kubelet writes the cluster DNS address into the pod's resolv.conf.
func usesClusterDNS(pod *corev1.Pod) bool {
	return pod.Spec.DNSPolicy == corev1.DNSClusterFirstWithHostNet || pod.Spec.DNSPolicy == corev1.DNSClusterFirst && !pod.Spec.HostNetwork
}

// resolvConfServers is as much of the pod's resolv.conf as its spec and its behaviour reveal.
func (e exam) resolvConfServers(r *survey.Replica) []netip.AddrPort {
	servers := slices.DeleteFunc(observedUpstreams(r), func(upstream netip.AddrPort) bool {
		_, written := writtenIn(r.Config(), upstream)
		return written || upstream.Port() != 53
	})
	if addresses := e.ServiceAddresses(); usesClusterDNS(r.Pod) && len(addresses) > 0 {
		servers = appendNew(servers, netip.AddrPortFrom(addresses[0], 53))
	}
	if r.Pod.Spec.DNSConfig != nil {
		for _, text := range r.Pod.Spec.DNSConfig.Nameservers {
			if addr, err := netip.ParseAddr(text); err == nil {
				servers = appendNew(servers, netip.AddrPortFrom(addr, 53))
			}
		}
	}
	return servers
}

// leadsBack reports whether a query for a zone, sent to upstream, reaches the block that sent it.
func (e exam) leadsBack(r *survey.Replica, upstream netip.AddrPort, zone string) bool {
	block, _ := forwardFor(r.Config(), zone)
	return block != nil && slices.Contains(r.Config().Serving(zone, "dns", upstream, r.Server(e.Snapshot)), block)
}

// likeliestUpstream guesses which upstream loops, which stock CoreDNS never says. It is invalid if several may.
func (e exam) likeliestUpstream(r *survey.Replica, zone string) netip.AddrPort {
	_, forward := forwardFor(r.Config(), zone)
	var candidates []netip.AddrPort
	if forward == nil || readsResolvConf(forward) {
		candidates = e.resolvConfServers(r)
	}
	if forward != nil {
		for _, target := range forward.To {
			if target.Kind == corefile.Address {
				candidates = append(candidates, target.Addr)
			}
		}
	}
	if i := slices.IndexFunc(candidates, func(upstream netip.AddrPort) bool { return e.leadsBack(r, upstream, zone) }); i >= 0 {
		return candidates[i]
	}
	if len(candidates) == 1 && (forward == nil || len(forward.To) == 1) {
		return candidates[0]
	}
	return netip.AddrPort{}
}
