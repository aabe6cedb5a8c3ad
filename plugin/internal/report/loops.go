package report

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

func (b *Block) syncLoops(now time.Time, plans route.Plans) {
	known := slices.Collect(maps.Keys(b.loops))
	var faults []fault[verdict.Key]
	for i := range plans {
		for _, key := range plans[i].Verdicts {
			target, isFallback, _ := plans[i].Find(key.Upstream)
			faults = append(faults, b.loop(&plans[i], key, target, isFallback))
			// A known loop that has grown is not a new one, and has not ended.
			if !slices.ContainsFunc(known, key.Covers) {
				b.count(loopsDetected, target.Addr.String())
			}
			maps.DeleteFunc(b.loops, func(old verdict.Key, _ entry[verdict.Key]) bool { return old != key && key.Covers(old) })
		}
	}
	for _, f := range b.loops.sync(b.out, faults, now) {
		if index := plans.Index(f.key.Forward); index >= 0 {
			f.ended = withServing(f.ended, &plans[index], f.key.Zone, f.key.Type)
		} else {
			f.ended.Text += " Its forward has been removed."
		}
		b.out.recovery(f.ended)
	}
}

func (b *Block) loop(plan *route.Plan, key verdict.Key, target corefile.Target, isFallback bool) fault[verdict.Key] {
	role, extent := logline.Role(isFallback), fmt.Sprintf("zone %q", key.Zone)
	if key.Type != verdict.AllTypes {
		extent += " type " + typeLabel(key.Type)
	}
	subject := fmt.Sprintf("%s %s (%s)", role, key.Upstream, target.Position)
	say := func(format string) logline.Line {
		return logline.New(logline.ForwardingLoop, fmt.Sprintf(format, subject, extent), "to", target.Addr.String(), "role", role).
			With(PositionFields(target.Position)...).With("zone", key.Zone, "type", typeLabel(key.Type))
	}
	cause := advice.CauseOf(target.Addr, target.Path, b.around)
	line := withServing(say("forwarding loop: %s leads back to this server for %s."), plan, key.Zone, key.Type).With("cause", string(cause))
	// The kubelet has no part in an address that the Corefile names itself.
	if target.Path != "" && !isFallback && b.around.Place == advice.InKubernetes {
		line.Text += " " + cause.Fix(advice.InKubernetes) + " " + advice.OtherPods
	} else {
		line.Text += " " + cause.Fix(advice.Elsewhere)
	}
	return fault[verdict.Key]{key, line, say("loop gone: %s was removed or has stopped leading back to this server for %s.")}
}

// withServing adds who answers for a zone now.
func withServing(line logline.Line, plan *route.Plan, zone string, qtype uint16) logline.Line {
	rule := plan.Rule(zone, qtype)
	using := corefile.Specs(rule.To)
	serving, clients, text := logline.ServingNone, "failing", "Answering SERVFAIL."
	switch {
	case plan.Shadowed:
		serving, clients, using, text = logline.ServingUnused, "", nil, "No query is affected, because an earlier forward takes them all."
	case rule.Source == route.Own:
		serving, clients, text = logline.ServingUpstream, "answered", "Using upstream "+strings.Join(using, ", ")+"."
	case rule.Source.IsFallback():
		serving, clients, text = logline.ServingFallback, "answered", "Using fallback "+strings.Join(using, ", ")+"."
	case rule.Usable() > 0:
		serving, clients, text = logline.ServingLooping, "answered", "It stays in use, since there is nothing else, and it answers most queries."
	case rule.Source == route.LastResort:
		serving, text = logline.ServingLooping, "It stays in use, since there is nothing else. Answering SERVFAIL for the names that it sends back."
	}
	if rule.Down > 0 && !plan.Shadowed {
		if rule.Usable() == 0 {
			clients, text = "failing", text+" Queries fail, since no server in use is up."
		}
		if !plan.LeaveOutDown && (rule.Usable() > 0 || hasSpare(plan, rule)) {
			text += " No query is moved to a server that works, since fallback_when_down is off."
		}
	}
	if (serving == logline.ServingNone || serving == logline.ServingLooping) && plan.FallbackFor(zone).To != nil {
		text += " The fallback loops too."
	}
	line.Text += " " + text
	return line.With("serving", serving, "using", strings.Join(using, ","), "clients", clients)
}

// hasSpare reports whether a fallback that is not down stands by for the rule.
func hasSpare(plan *route.Plan, rule *route.Rule) bool {
	return rule.Source == route.Own && slices.ContainsFunc(plan.FallbackFor(rule.Zone).To, func(t corefile.Target) bool { return plan.Outage(t.Spec()).Reason == "" })
}

// PositionFields returns the fields that say where something was written.
func PositionFields(at corefile.Position) []string {
	if at.Line == 0 {
		return []string{"file", at.File}
	}
	return []string{"file", at.File, "line", strconv.Itoa(at.Line)}
}
