package doctor

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/logline"
)

func init() {
	register(analyzer{
		name: "missing upstreams", replica: exam.missingUpstreams,
		uses: []*input{logInput, previousLogInput, metricsInput, corefileInput, kubeletsInput},
	})
}

var noServersLine = regexp.MustCompile(`^plugin/forward: (no nameservers found|no valid upstream addresses)`)

func (e exam) missingUpstreams(r *survey.Replica) []fault {
	if line, found := crashLog(r).Last(noServersLine); found != nil {
		return []fault{e.noUpstream(r, ".", finding.Error, "so CoreDNS exits at start", e.quoteLog(line))}
	}
	if !r.Running() {
		return nil
	}
	if len(r.Metrics.Value[metricPrefix+"build_info"]) == 0 {
		line, found := lastGuardLine(r.Log.Value.Since(e.Now.Add(-reminderWindow)), logline.NoUpstream)
		if !found || line.Get("state") == logline.Ended || line.Get("serving") == logline.ServingUnused {
			return nil
		}
		return []fault{e.guardHasNoUpstream(r, line.Get("zone"), line.Get("serving") == logline.ServingFallback, e.quoteLog(line.quote()))}
	}
	var faults []fault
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
			faults = append(faults, e.guardHasNoUpstream(r, zone, fallback, evidence))
		}
	}
	return faults
}

func (e exam) guardHasNoUpstream(r *survey.Replica, zone string, fallback bool, evidence string) fault {
	if fallback {
		return e.noUpstream(r, zone, finding.Warning, "so loopguard answers from the fallback", evidence)
	}
	return e.noUpstream(r, zone, finding.Error, "so loopguard answers SERVFAIL", evidence)
}

func (e exam) noUpstream(r *survey.Replica, zone string, severity finding.Severity, outcome, evidence string) fault {
	return func(g group) finding.Finding {
		f := finding.Finding{
			Code: finding.NoUpstream, Severity: severity, Evidence: []string{evidence},
			Message: fmt.Sprintf("%s has no nameserver to forward zone %q to, %s.", g.subject(), zone, outcome),
		}
		if severity == finding.Error {
			f.Fix = e.otherUpstream(g, r, zone, netip.AddrPort{}, false)
		}
		if !fromNode(r, loop{zone: zone}) {
			f.Fix = slices.Concat(f.Fix, []string{finding.Note("%s", advice.AddNameserver(advice.InKubernetes))}, e.editCorefile(r, ""))
			return f
		}
		f.Evidence = append(f.Evidence, e.quoteResolvConf(g[0].Pod.Spec.NodeName))
		f.Fix = slices.Concat(f.Fix, g.onNodes(func(node string) []string {
			return []string{finding.Note("Add a line \"nameserver ADDRESS\" to %s, or set the kubelet's resolvConf to a file that has one.", e.resolvConfOn(node))}
		}), []string{finding.Note(thenFromHere)}, e.recreate(g))
		return f
	}
}
