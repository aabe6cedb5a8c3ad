package report

import (
	"slices"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/health"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// outage returns a server's, which is zero if it is up.
func (s State) outage(plan *route.Plan, target corefile.Target) health.Failure {
	return s.Outages[verdict.Key{Forward: plan.ID, Upstream: target.Spec()}]
}

// up returns the targets that are not down.
func (s State) up(plan *route.Plan, targets []corefile.Target) []corefile.Target {
	return slices.DeleteFunc(slices.Clone(targets), func(t corefile.Target) bool { return s.outage(plan, t).Reason != "" })
}

// outlook is what becomes of a rule's queries, for the log and the gauges. TestOutlookIsTrue holds it to package exchange.
type outlook struct {
	Source   route.Source
	Usable   []corefile.Target // answer them
	Failing  []corefile.Target // are asked, and fail them for good
	PassedOn bool              // `next` gives some or all to a later forward
}

// outlook returns that of a rule of the forward at index.
func (s State) outlook(index int, rule *route.Rule) outlook {
	p := s.Plans
	plan, o := &p[index], outlook{Source: rule.Source}
	later := p.Taker(index+1, rule.Zone)
	passesOn := func(rcode int) bool { return later >= 0 && rcode != 0 && slices.Contains(plan.Options.Next, rcode) }
	switch {
	case rule.Source == route.LastResort && rule.Recent.MostlyAnswered():
		o.Usable = rule.To
	case rule.Source.MayFail() && passesOn(dns.RcodeServerFailure):
		o.PassedOn = true
	case rule.Source.MayFail():
		o.Failing = rule.To
	default:
		o.follow(plan, rule.To, s, passesOn)
		if len(o.Usable) == 0 && !o.PassedOn && len(s.up(plan, rule.Spare)) > 0 {
			o = outlook{Source: rule.SpareSource}
			o.follow(plan, rule.Spare, s, passesOn)
		}
	}
	if o.PassedOn {
		rest := s.outlook(later, p[later].Rule(rule.Zone, rule.Type))
		if p.Withholds(later, rest.Source, rule.Zone) {
			rest = outlook{Failing: rule.To}
		}
		o.Usable, o.Failing = slices.Concat(o.Usable, rest.Usable), slices.Concat(o.Failing, rest.Failing)
	}
	return o
}

func (o *outlook) follow(plan *route.Plan, servers []corefile.Target, s State, passesOn func(rcode int) bool) {
	options, up := &plan.Options, s.up(plan, servers)
	inOrder := options.PolicyFor(servers) == route.Sequential
	for i, server := range servers {
		outage, hasOther := s.outage(plan, server), len(up) > 0 || inOrder && i+1 < len(servers)
		switch {
		case outage.Reason == "" && inOrder:
			o.Usable = up
			return
		case outage.Reason == "", hasOther && slices.Contains(options.Failover, outage.Rcode):
			continue
		case passesOn(outage.Rcode):
			o.PassedOn = true
		case hasOther && (options.FallbackWhenDown || outage.Rcode == 0 && (options.HealthCheck || options.MaxAttempts(len(servers)) != 1)):
			continue
		default:
			o.Failing = append(o.Failing, server)
		}
		if inOrder {
			return
		}
	}
	o.Usable = up
}
