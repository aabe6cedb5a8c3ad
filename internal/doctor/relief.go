package doctor

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

// otherUpstream is the quick relief for outside names. It is all comments, since doctor never picks a nameserver.
func (e exam) otherUpstream(g group, r *survey.Replica, zone string, failing netip.AddrPort, isDown bool) []string {
	const lead = "For quick relief, with a nameserver that works as ADDRESS"
	block, _ := forwardFor(r.Config(), zone)
	ours := hasLoopguard(r) && block != nil && block.Guard != nil
	switch {
	case ours && zone == "." && !slices.ContainsFunc(block.Guard.Fallbacks, isWrittenFallback):
		settings, key, caveat := []string{corefile.FallbackEnv + "=ADDRESS"}, "fallback", ""
		if isDown {
			settings, key, caveat = append(settings, corefile.FallbackWhenDownEnv+"=true"), "fallback, with fallbackWhenDown,", " ("+advice.PublicFallback+")"
		}
		return append([]string{finding.Note("%s%s:", lead, caveat)}, proposed(e.change(g, key, "set env", settings...)...)...)
	case !ours && inResolvConf(r, loop{zone: zone, upstream: failing}):
		patch := podSpecPatch(`{"dnsPolicy":"None","dnsConfig":{"nameservers":["ADDRESS"]}}`)
		return append([]string{finding.Note("%s (%s):", lead, advice.PublicFallback)}, proposed(e.change(g, "", "patch", "-p", patch)...)...)
	}
	return append([]string{finding.Note("For quick relief, give zone %q a nameserver that works:", zone)}, proposed(e.editCorefile(r, "")...)...)
}

// isWrittenFallback reports whether the Corefile has the say, so that the variable would be ignored.
func isWrittenFallback(f corefile.Fallback) bool {
	return f.Zone == "" && len(f.To) > 0 && f.To[0].File != corefile.FallbackEnv
}

// ownAPIAddress is the quick relief for replicas that cannot reach the API at its Service address.
// It is only proposed while another replica serves, since it replaces that one too.
func (e exam) ownAPIAddress(g group, r *survey.Replica) []string {
	addresses := e.APIAddresses.Value
	if block, _ := survey.ClusterZone(r.Config()); len(addresses) == 0 || block == nil {
		return nil
	}
	note := "For quick relief, give the pods the API server's own addresses."
	settings := []string{corefile.APIFallbackEnv + "=" + strings.Join(addresses[:min(len(addresses), corefile.MaxAPIAddresses)], ",")}
	if len(r.Metrics.Value[metricPrefix+"api_fallback_active"]) == 0 {
		host, port, _ := net.SplitHostPort(addresses[0])
		note = "For quick relief, give the pods the API server's own address. Remove the two variables once the network is repaired, since that address can change."
		settings = []string{"KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + port}
	}
	if slices.ContainsFunc(r.Container.Env, func(v corev1.EnvVar) bool { return v.Name+"="+v.Value == settings[0] }) {
		return nil
	}
	commands := e.change(g, "apiFallback", "set env", settings...)
	if e.servingBesides(g) != "" {
		commands = proposed(commands...)
	}
	return append([]string{finding.Note("%s", note)}, commands...)
}

// unguarded is evidence for why loopguard's binary names no cause: it is idle in a block that has this directive.
func unguarded(r *survey.Replica, directive string) []string {
	for _, block := range r.Config().Blocks {
		if isOurBinary(r) && block.Guard == nil && block.Find(directive) != nil {
			return []string{"no cause is known because the block at " + check.Object(block.Position) +
				" is unguarded: it has no loopguard or loop line. Add one once DNS works, since a reload drops what the replica still holds"}
		}
	}
	return nil
}
