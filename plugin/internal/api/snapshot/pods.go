package snapshot

import (
	"context"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/kubernetes"
	"github.com/miekg/dns"
)

// VerifiedPods returns a handler to put before k, for `pods verified`. It keeps saved data away from
// the names of pods, which then get SERVFAIL as on stock CoreDNS. NXDOMAIN would deny pods that exist.
func (c *Cache) VerifiedPods(k *kubernetes.Kubernetes) plugin.Handler {
	return plugin.HandlerFunc(func(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
		next := k
		if c.saved.Load() != nil && isPodName(k.Zones, r.Question[0].Name) {
			next = new(*k)
			next.APIConn = c.controller
		}
		return plugin.NextOrFailure(k.Name(), next, ctx, w, r)
	})
}

// isPodName reports whether name is ADDRESS.NAMESPACE.pod.ZONE.
func isPodName(zones []string, name string) bool {
	zone, labels := plugin.Zones(zones).Matches(name), dns.SplitDomainName(dns.CanonicalName(name))
	return zone != "" && len(labels) == dns.CountLabel(zone)+3 && labels[2] == kubernetes.Pod
}
