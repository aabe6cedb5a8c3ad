package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

func (b *Block) syncOutages(now time.Time, state State) {
	plans := state.Plans
	var faults []fault[verdict.Key]
	for i := range plans {
		for _, key := range firstProbes(&plans[i]) {
			if _, down := state.Outages[key.With("", 0)]; down {
				faults = append(faults, b.outage(state, i, key))
			}
		}
	}
	for _, f := range b.outages.sync(b.out, b.flaps.damp(faults, b.outages, now), now) {
		index := plans.Index(f.key.Forward)
		switch {
		case index < 0 || !slices.Contains(plans[index].RoutineProbes(), f.key):
			f.ended.Text += " has been removed."
		case plans[index].Loops(f.key):
			f.ended.Text += " has turned out to lead back to this server."
		default:
			f.ended.Text += " is up again."
			f.ended = state.withServing(f.ended, index, f.key.Zone, verdict.AllTypes)
		}
		b.out.recovery(f.ended)
	}
}

func (b *Block) outage(state State, index int, key verdict.Key) fault[verdict.Key] {
	plan := &state.Plans[index]
	target, _, _ := plan.Find(key.Upstream)
	outage, rule := state.outage(plan, target), plan.Rule(key.Zone, verdict.AllTypes)
	subject, fields := describe(plan, key)
	line := logline.New(logline.UpstreamDown, subject+" is down: "+outage.Symptom()+".", fields...).With("reason", string(outage.Reason))
	line = state.withServing(line, index, key.Zone, verdict.AllTypes)
	switch rescued := line.Get("clients") == "answered" && slices.Contains(rule.To, target); {
	case rescued && plan.Options.FallbackWhenDown:
		line.Text += " It is still asked, with a short head start, for the names that it may know."
	case rescued && outage.Reason == advice.DownTimeout:
		line.Text += " Until forward's own health check leaves it out, a query that goes to it first may wait for read_timeout."
	case line.Get("clients") == "failing" && plan.Options.ServeStale > 0:
		line.Text += " Names that have been answered before get their last answer."
	}
	if state.allSilent(plan) {
		line.Text += " " + advice.OwnWayOut(b.around.Place)
		line = line.With("cause", logline.OwnWayOut)
	} else {
		line.Text += " " + outage.Fix(target.Addr, b.around.Place)
		line = line.With("cause", string(outage.Cause))
	}
	return fault[verdict.Key]{key, line, logline.New(logline.UpstreamDown, subject, fields...)}
}

// firstProbes has one key for each of a plan's servers, with the first zone that it serves.
func firstProbes(plan *route.Plan) []verdict.Key {
	seen := map[string]bool{}
	return slices.DeleteFunc(plan.RoutineProbes(), func(key verdict.Key) (again bool) {
		again, seen[key.Upstream] = seen[key.Upstream], true
		return again
	})
}

// describe names a server for people, and in fields.
func describe(plan *route.Plan, key verdict.Key) (subject string, fields []string) {
	target, isFallback, _ := plan.Find(key.Upstream)
	role := logline.Role(isFallback)
	return fmt.Sprintf("%s %s (%s) for zone %q", role, key.Upstream, target.Position, key.Zone),
		slices.Concat([]string{"to", target.Addr.String(), "role", role}, PositionFields(target.Position), []string{"zone", key.Zone})
}

// allSilent reports whether the forward has several servers, and hears from none.
func (s State) allSilent(plan *route.Plan) bool {
	targets := plan.Targets()
	several := slices.ContainsFunc(targets, func(t corefile.Target) bool { return t.Addr != targets[0].Addr })
	return several && !slices.ContainsFunc(targets, func(t corefile.Target) bool { return !s.outage(plan, t).IsSilence() })
}
