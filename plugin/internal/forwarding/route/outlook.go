package route

import (
	"slices"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/health"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// Outages are the upstreams and fallbacks that are down, by keys with no zone or type.
type Outages map[verdict.Key]health.Failure

// Of returns a server's outage, which is zero if it is up.
func (o Outages) Of(plan *Plan, target corefile.Target) health.Failure {
	return o[verdict.Key{Forward: plan.ID, Upstream: target.Spec()}]
}

// Up returns the targets that are not down.
func (o Outages) Up(plan *Plan, targets []corefile.Target) []corefile.Target {
	return slices.DeleteFunc(slices.Clone(targets), func(t corefile.Target) bool { return o.Of(plan, t).Reason != "" })
}

// Outlook is what becomes of a rule's queries, for the log and the gauges. TestOutlookIsTrue holds it to package exchange.
type Outlook struct {
	Source   Source
	Usable   []corefile.Target // answer them
	Failing  []corefile.Target // are asked, and fail them for good
	PassedOn bool              // `next` gives some or all to a later forward
}

// Outlook returns that of a rule of the forward at index.
func (p Plans) Outlook(index int, rule *Rule, outages Outages) Outlook {
	plan, o := &p[index], Outlook{Source: rule.Source}
	later := p.Taker(index+1, rule.Zone)
	passesOn := func(rcode int) bool { return later >= 0 && rcode != 0 && slices.Contains(plan.Options.Next, rcode) }
	switch {
	case rule.Source == LastResort && rule.Recent.MostlyAnswered():
		o.Usable = rule.To
	case rule.Source.MayFail() && passesOn(dns.RcodeServerFailure):
		o.PassedOn = true
	case rule.Source.MayFail():
		o.Failing = rule.To
	default:
		o.follow(plan, rule.To, outages, passesOn)
		if len(o.Usable) == 0 && !o.PassedOn && len(outages.Up(plan, rule.Spare)) > 0 {
			o = Outlook{Source: rule.SpareSource}
			o.follow(plan, rule.Spare, outages, passesOn)
		}
	}
	if o.PassedOn {
		rest := p.Outlook(later, p[later].Rule(rule.Zone, rule.Type), outages)
		if p.Withholds(later, rest.Source, rule.Zone) {
			rest = Outlook{Failing: rule.To}
		}
		o.Usable, o.Failing = slices.Concat(o.Usable, rest.Usable), slices.Concat(o.Failing, rest.Failing)
	}
	return o
}

func (o *Outlook) follow(plan *Plan, servers []corefile.Target, outages Outages, passesOn func(rcode int) bool) {
	options, up := &plan.Options, outages.Up(plan, servers)
	inOrder := options.PolicyFor(servers) == Sequential
	for i, server := range servers {
		outage, hasOther := outages.Of(plan, server), len(up) > 0 || inOrder && i+1 < len(servers)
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
