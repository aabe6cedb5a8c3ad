package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/logline"
)

var noServersLine = regexp.MustCompile(`^plugin/forward: (no nameservers found|no valid upstream addresses)`)

func (e exam) missingUpstreams(r *survey.Replica) []finding.Finding {
	if line, found := crashLog(r).Last(noServersLine); found != nil {
		return []finding.Finding{e.noUpstream(r, ".", finding.Error, "so CoreDNS exits at start", e.quoteLog(line))}
	}
	if !r.Running() {
		return nil
	}
	if len(r.Metrics.Value[metricPrefix+"build_info"]) == 0 {
		line, found := lastGuardLine(r.Log.Value.Since(e.Now.Add(-reminderWindow)), logline.NoUpstream)
		if !found || line.Get("state") == logline.Ended || line.Get("serving") == logline.ServingUnused {
			return nil
		}
		return []finding.Finding{e.guardHasNoUpstream(r, line.Get("zone"), line.Get("serving") == logline.ServingFallback, e.quoteLog(line.quote()))}
	}
	var findings []finding.Finding
	loops, reported := provenLoops(r), outages(r)
	for _, sample := range r.Metrics.Value[metricPrefix+"usable_upstreams"] {
		zone := sample.Labels["zone"]
		fallback := slices.ContainsFunc(r.Metrics.Value.Raised(metricPrefix+"fallback_active"), func(s survey.Sample) bool { return s.Labels["zone"] == zone })
		// A loop also leaves a zone without its upstreams, and has a finding of its own.
		looping := slices.ContainsFunc(loops, func(l loop) bool { return dnsname.Under(zone, l.zone) && !l.isFallback })
		evidence := fmt.Sprintf("%susable_upstreams{zone=%q} is 0", metricPrefix, zone)
		if fallback {
			evidence = fmt.Sprintf("%sfallback_active{zone=%q} is 1, and no upstream loops", metricPrefix, zone)
		}
		// So does an upstream that is down. A fallback that is down explains nothing here.
		down := slices.ContainsFunc(reported, func(o outage) bool { return dnsname.Under(zone, o.zone) && !o.isFallback })
		if !looping && !down && (fallback || sample.Value == 0) {
			findings = append(findings, e.guardHasNoUpstream(r, zone, fallback, evidence))
		}
	}
	return findings
}

func (e exam) guardHasNoUpstream(r *survey.Replica, zone string, fallback bool, evidence string) finding.Finding {
	if fallback {
		return e.noUpstream(r, zone, finding.Warning, "so loopguard answers from the fallback", evidence)
	}
	return e.noUpstream(r, zone, finding.Error, "so loopguard answers SERVFAIL", evidence)
}

func (e exam) noUpstream(r *survey.Replica, zone string, severity finding.Severity, outcome, evidence string) finding.Finding {
	node := r.Pod.Spec.NodeName
	f := finding.Finding{
		Code: finding.NoUpstream, Severity: severity, Object: podObject(r.Pod), Evidence: []string{evidence},
		Message: fmt.Sprintf("The replica on node %s has no nameserver to forward zone %q to, %s.", node, zone, outcome),
		Fix:     []string{finding.Note("Add a nameserver line to the file that the forward names."), e.editCorefile(r, "")},
	}
	if fromNode(r, loop{zone: zone}) {
		path, err := e.resolvConfOn(node)
		if err == nil {
			f.Evidence = append(f.Evidence, fmt.Sprintf("the kubelet's resolvConf on %s is %s", node, cmp.Or(path, "empty")))
		}
		f.Fix = []string{finding.Note("On node %s, add a line \"nameserver ADDRESS\" to %s, or set the kubelet's resolvConf to a file that has one. Then, from here:",
			node, cmp.Or(path, check.SystemResolvConf)), e.recreate(r)}
	}
	return f
}
