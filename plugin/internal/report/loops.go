package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/plugin/internal/route"
	"github.com/loopguard/loopguard/plugin/internal/verdict"
)

// Loops logs the verdicts of one block. It is not safe for concurrent use.
type Loops struct {
	Around  advice.Surroundings
	journal Journal[verdict.Key]
}

// Adopt takes over what other has logged.
func (l *Loops) Adopt(other *Loops) { l.journal.Adopt(&other.journal) }

// Sync logs what has changed. It returns the upstreams of the loops that are new, rather than known ones that have grown.
func (l *Loops) Sync(log Logger, plans []route.Plan, now time.Time) (detected []corefile.Target) {
	known := l.journal.Known()
	var faults []Fault[verdict.Key]
	for i := range plans {
		plan := &plans[i]
		for _, key := range plan.Verdicts {
			target, isFallback, _ := plan.Find(key.Upstream)
			faults = append(faults, l.describe(plan, key, target, isFallback))
			if !slices.ContainsFunc(known, key.Covers) {
				detected = append(detected, target)
			}
			for _, old := range known {
				if old != key && key.Covers(old) {
					l.journal.Forget(old)
				}
			}
		}
	}
	for _, ended := range l.journal.Sync(log, faults, now) {
		log.Info(ended.Ended + " " + servesAfter(plans, ended.Key))
	}
	return detected
}

func (l *Loops) describe(plan *route.Plan, key verdict.Key, target corefile.Target, isFallback bool) Fault[verdict.Key] {
	role := "upstream"
	if isFallback {
		role = "fallback"
	}
	subject := fmt.Sprintf("%s %s (%s)", role, key.Upstream, target.Position)
	extent := fmt.Sprintf("zone %q", key.Zone)
	if key.Type != verdict.AllTypes {
		extent += " type " + dns.Type(key.Type).String()
	}
	sentences := []string{
		fmt.Sprintf("forwarding loop: %s leads back to this server for %s.", subject, extent),
		serves(plan, key.Zone, key.Type),
		advice.CauseOf(target.Addr.Addr(), l.Around).Cure(),
	}
	if target.Path != "" && !isFallback {
		sentences = append(sentences, advice.OtherPods)
	}
	return Fault[verdict.Key]{key, strings.Join(sentences, " "), fmt.Sprintf("loop gone: %s was removed or has stopped leading back to this server for %s.", subject, extent)}
}

func servesAfter(plans []route.Plan, key verdict.Key) string {
	index := slices.IndexFunc(plans, func(p route.Plan) bool { return p.ID == key.Forward })
	if index < 0 {
		return "Its forward has been removed."
	}
	return serves(&plans[index], key.Zone, key.Type)
}

// serves says, in a sentence, who answers for a zone now.
func serves(plan *route.Plan, zone string, qtype uint16) string {
	rule := plan.Rule(zone, qtype)
	switch {
	case plan.Shadowed:
		return "No query is affected, because an earlier forward takes them all."
	case rule.Source == route.Own:
		return "Using upstream " + List(rule.To) + "."
	case rule.Source.IsFallback():
		return "Using fallback " + List(rule.To) + "."
	}
	hint := "add a fallback to loopguard, or set " + corefile.FallbackEnv
	if slices.ContainsFunc(plan.Fallbacks, func(f corefile.Fallback) bool { return f.Zone == "" || dnsname.Under(zone, f.Zone) }) {
		hint = "no fallback is usable either"
	} else if zone != "." {
		hint = "add fallback_for " + zone + " to loopguard to keep these names resolving"
	}
	return "Answering SERVFAIL (" + hint + ")."
}

// List joins the addresses of upstreams.
func List(targets []corefile.Target) string {
	specs := make([]string, len(targets))
	for i, target := range targets {
		specs[i] = target.Spec()
	}
	return strings.Join(specs, ", ")
}
