package check

import (
	"fmt"
	"slices"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/internal/finding"
)

// routes follows queries from a forward through the server's own listeners.
type routes struct {
	config       *Config
	server       Server
	budget       *budget
	private      *privateNames // made when an upstream is a name
	files        map[string]upstreams
	fileFindings []finding.Finding
	stops        map[stopKey]*stop
	search       int // counts the searches
}

// loop is an upstream that leads back.
type loop struct {
	corefile.Target
	zone      string
	certainty certainty
}

// split sorts targets into those that loop, and reports whether any other may serve.
func (r *routes) split(block *Block, forward *corefile.Forward, targets []corefile.Target, zone string) (loops []loop, usable bool) {
	listed := r.resolve(targets)
	usable = listed.unknown
	scopes := block.Scopes(*forward)
	for _, target := range listed.known {
		worst := loop{Target: target}
		for _, scope := range scopes {
			if dnsname.Under(zone, scope) {
				scope = zone
			}
			if c := r.leadsBack(scope, target, forward); c > worst.certainty {
				worst.certainty, worst.zone = c, scope
			}
		}
		if worst.certainty != never {
			loops = append(loops, worst)
		}
		usable = usable || worst.certainty != surely
	}
	return loops, usable
}

func (r *routes) faults(block *Block, forward *corefile.Forward) []finding.Finding {
	var findings []finding.Finding
	fallbackServes := false
	for _, fallback := range forward.Fallbacks {
		zone := fallback.Zone
		if zone == "" {
			zone = "."
		}
		loops, usable := r.split(block, forward, fallback.To, zone)
		fallbackServes = fallbackServes || usable && !slices.ContainsFunc(block.Scopes(*forward), func(scope string) bool { return !dnsname.Under(scope, zone) })
		for _, l := range loops {
			if r.server.mayBeDocker(l.Addr) {
				findings = append(findings, loopOutsideDocker(l, forward))
				continue
			}
			findings = append(findings, report(finding.ForwardLoop, finding.Warning, l.Position,
				fmt.Sprintf("The fallback %s is this server's own listener, so the forward at %s cannot use it.", l.Addr, forward.Position),
				"Name a nameserver that does not lead back here."))
		}
	}
	loops, usable := r.split(block, forward, forward.To, ".")
	severity, outcome := outcomeOf(block, usable, fallbackServes)
	for _, l := range loops {
		if r.server.mayBeDocker(l.Addr) {
			findings = append(findings, loopOutsideDocker(l, forward))
			continue
		}
		cause := advice.CauseOf(l.Addr, l.Path, advice.Surroundings{Own: append(slices.Clone(r.server.Own), l.Addr.Addr())})
		if l.Position == forward.Position {
			cause = advice.OwnAddress
		}
		f := report(finding.ForwardLoop, severity, l.Position, fmt.Sprintf("The upstream %s of the forward at %s is this server's own listener, so queries for %q loop. %s",
			l.Addr, forward.Position, l.zone, outcome), cause.Fix(r.server.placeOfFix(l.Target)))
		if l.certainty == perhaps {
			f.Severity = finding.Warning
			f.Message = fmt.Sprintf("The upstream %s of the forward at %s is this server's own listener: queries for %q loop unless a view, a rewrite or Docker sends them elsewhere.", l.Addr, forward.Position, l.zone)
		}
		findings = append(findings, f)
	}
	if len(loops) == 0 && !usable {
		findings = append(findings, r.noUpstream(forward, fallbackServes))
	}
	return append(findings, r.likelyClusterDNS(block, forward)...)
}

func loopOutsideDocker(l loop, forward *corefile.Forward) finding.Finding {
	return report(finding.ForwardLoop, finding.Warning, l.Position, fmt.Sprintf("The forward at %s uses %s, which Docker redirects to its own resolver. "+
		"Outside a Docker network it is this server's own listener, and queries for %q loop.", forward.Position, l.Addr, l.zone), advice.OutsideDocker)
}

func outcomeOf(block *Block, othersServe, fallbackServes bool) (finding.Severity, string) {
	switch {
	case block.Guard == nil:
		return finding.Error, "Nothing guards the block, so each query becomes a storm."
	case fallbackServes && !othersServe:
		return finding.Warning, "loopguard uses the fallback instead."
	case block.Find("loopguard") == nil:
		return finding.Error, "Stock CoreDNS exits on this; loopguard's binary keeps running."
	case othersServe:
		return finding.Warning, "loopguard leaves it out and uses the other upstreams."
	}
	return finding.Error, "No other upstream or fallback is left, so loopguard answers SERVFAIL."
}

func (r *routes) noUpstream(forward *corefile.Forward, fallbackServes bool) finding.Finding {
	var files []string
	for _, target := range forward.To {
		files = append(files, r.files[target.Path].file)
	}
	severity, outcome := finding.Error, "Stock CoreDNS exits or fails every query; loopguard answers SERVFAIL."
	if fallbackServes {
		severity, outcome = finding.Warning, "loopguard uses the fallback instead."
	}
	return report(finding.NoUpstream, severity, forward.Position,
		fmt.Sprintf("The forward for %q has no upstream: there is no usable nameserver in %s. %s", forward.Zone, finding.List(files), outcome),
		advice.AddNameserver(r.server.placeOfFix(forward.To[0])))
}

// likelyClusterDNS can only guess: without the cluster, its DNS address is not known.
func (r *routes) likelyClusterDNS(block *Block, forward *corefile.Forward) []finding.Finding {
	if block.Find("kubernetes") == nil || forward.Zone != "." || len(r.server.Own) > 0 {
		return nil
	}
	var findings []finding.Finding
	for _, target := range r.resolve(forward.To).known {
		if isClusterDNS(target.Addr) {
			findings = append(findings, report(finding.ForwardLoop, finding.Warning, target.Position,
				fmt.Sprintf("The upstream %s of the forward at %s is a usual cluster DNS address. If it is this cluster's, queries loop.", target.Addr, forward.Position),
				advice.ClusterDNS.Fix(r.server.placeOfFix(target))))
		}
	}
	return findings
}
