package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/internal/finding"
)

// routes follows queries from a forward through the server's own listeners.
type routes struct {
	config       *Config
	server       Server
	files        map[string]upstreams
	fileFindings []finding.Finding
}

type certainty int

const (
	never certainty = iota
	perhaps
	surely
)

// returns reports whether a query for name, sent to target, comes back to the forward start.
// Passing through another block of the same server is no loop by itself.
func (r *routes) returns(name, scope string, target corefile.Target, start *corefile.Forward, seen map[*corefile.Forward]bool) certainty {
	result := never
	for _, block := range r.config.Serving(name, target.Transport, target.Addr, r.server) {
		index := slices.IndexFunc(block.Forwards, func(f corefile.Forward) bool { return f.Matches(name) })
		if index < 0 {
			continue
		}
		limit := surely
		if block.Find("view") != nil || scope != "." && block.Find("rewrite") != nil {
			limit = perhaps
		}
		forward := &block.Forwards[index]
		if forward == start {
			return limit
		}
		if !seen[forward] {
			seen[forward] = true
			for _, next := range r.resolve(forward.To).known {
				result = max(result, min(limit, r.returns(name, scope, next, start, seen)))
			}
		}
	}
	return result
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
	for _, target := range listed.known {
		worst := loop{Target: target}
		for _, scope := range block.Scopes(*forward) {
			if dnsname.Under(zone, scope) {
				scope = zone
			}
			name := "any-name." + strings.TrimPrefix(scope, ".")
			if c := r.returns(name, scope, target, forward, map[*corefile.Forward]bool{}); c > worst.certainty {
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
			findings = append(findings, report(finding.ForwardLoop, finding.Warning, l.Position,
				fmt.Sprintf("The fallback %s is this server's own listener, so it cannot stand in for the forward at %s.", l.Addr, forward.Position),
				"Name a nameserver that does not lead back here."))
		}
	}
	loops, usable := r.split(block, forward, forward.To, ".")
	severity, outcome := outcomeOf(block, usable, fallbackServes)
	for _, l := range loops {
		cause := advice.CauseOf(l.Addr, l.Path, advice.Surroundings{Own: append(slices.Clone(r.server.Own), l.Addr.Addr())})
		if l.Position == forward.Position {
			cause = advice.OwnAddress
		}
		f := report(finding.ForwardLoop, severity, l.Position, fmt.Sprintf("The upstream %s of the forward at %s is this server's own listener, so queries for %q loop. %s",
			l.Addr, forward.Position, l.zone, outcome), cause.Fix(advice.InKubernetes))
		if l.certainty == perhaps {
			f.Severity = finding.Warning
			f.Message = fmt.Sprintf("The upstream %s of the forward at %s is this server's own listener: queries for %q loop unless a view or rewrite sends them elsewhere.", l.Addr, forward.Position, l.zone)
		}
		findings = append(findings, f)
	}
	if len(loops) == 0 && !usable {
		findings = append(findings, r.noUpstream(forward, fallbackServes))
	}
	return append(findings, r.likelyClusterDNS(block, forward)...)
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
		source, _ := r.open(target)
		files = append(files, source.Name)
	}
	severity, outcome := finding.Error, "Stock CoreDNS exits or fails every query; loopguard answers SERVFAIL."
	if fallbackServes {
		severity, outcome = finding.Warning, "loopguard uses the fallback instead."
	}
	return report(finding.NoUpstream, severity, forward.Position,
		fmt.Sprintf("The forward for %q has no upstream: there is no usable nameserver in %s. %s", forward.Zone, finding.List(files), outcome),
		fmt.Sprintf("Add a line \"nameserver ADDRESS\" to %s.", files[0]))
}

// likelyClusterDNS can only guess: without the cluster, its DNS address is not known.
func (r *routes) likelyClusterDNS(block *Block, forward *corefile.Forward) []finding.Finding {
	if block.Find("kubernetes") == nil || forward.Zone != "." || len(r.server.Own) > 0 {
		return nil
	}
	var findings []finding.Finding
	for _, target := range r.resolve(forward.To).known {
		if cause := advice.CauseOf(target.Addr, "", advice.Surroundings{}); cause == advice.ClusterDNS && target.Addr.Port() == 53 {
			findings = append(findings, report(finding.ForwardLoop, finding.Warning, target.Position,
				fmt.Sprintf("The upstream %s of the forward at %s is a usual cluster DNS address. If it is this cluster's, queries loop.", target.Addr, forward.Position), cause.Fix(advice.InKubernetes)))
		}
	}
	return findings
}
