package report

import (
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
)

// withServing adds what becomes of the queries for a zone, of the forward at index.
func (s State) withServing(line logline.Line, index int, zone string, qtype uint16) logline.Line {
	plan := &s.Plans[index]
	if plan.Shadowed {
		line.Text += " No query is affected, because an earlier forward takes them all."
		return line.With("serving", logline.ServingUnused)
	}
	rule := plan.Rule(zone, qtype)
	outlook := s.outlook(index, rule)
	serving, clients := logline.ServingUpstream, "answered"
	switch {
	case outlook.Source.IsFallback():
		serving = logline.ServingFallback
	case outlook.Source == route.LastResort:
		serving = logline.ServingLooping
	case outlook.Source == route.Nobody:
		serving = logline.ServingNone
	}
	if len(outlook.Usable) == 0 || len(outlook.Failing) > 0 {
		clients = "failing"
	}
	line.Text += " " + s.tell(plan, rule, outlook, serving)
	if outlook.Source.MayFail() && plan.FallbackFor(zone).To != nil {
		line.Text += " The fallback loops too."
	}
	return line.With("serving", serving, "using", list(slices.Concat(outlook.Usable, outlook.Failing), ","), "clients", clients)
}

func (s State) tell(plan *route.Plan, rule *route.Rule, o outlook, serving string) string {
	usable := list(o.Usable, ", ")
	switch {
	case o.PassedOn && usable != "":
		return "Its forward's option next passes failed queries on, and they are answered by " + usable + "."
	case o.Source == route.LastResort && usable != "":
		return "It stays in use, since there is nothing else, and it answers most queries."
	case o.Source == route.LastResort:
		return "It stays in use, since there is nothing else. Answering SERVFAIL for the names that it sends back."
	case o.Source == route.Nobody:
		return "Answering SERVFAIL."
	case len(o.Failing) == 0 && usable != "":
		return "Using " + serving + " " + usable + "."
	}
	text := "Queries fail, "
	if usable != "" {
		text = "The queries that go to " + list(o.Failing, ", ") + " fail, "
	}
	switch others := slices.Concat(rule.To, plan.FallbackFor(rule.Zone).To); {
	case len(others) == 1:
		return text + "since nothing else is set."
	case plan.Options.FallbackWhenDown || len(s.up(plan, others)) == 0:
		return text + "since no other server for this zone works."
	}
	return text + "and are not moved to a server that works, since fallback_when_down is off."
}

func list(targets []corefile.Target, separator string) string {
	return strings.Join(corefile.Specs(targets), separator)
}
