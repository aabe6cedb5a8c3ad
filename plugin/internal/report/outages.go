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

func (b *Block) syncOutages(now time.Time, plans route.Plans) {
	var faults []fault[verdict.Key]
	for i := range plans {
		for _, outage := range plans[i].Outages {
			faults = append(faults, b.outage(&plans[i], outage))
		}
	}
	for _, f := range b.outages.sync(b.out, faults, now) {
		index := plans.Index(f.key.Forward)
		switch {
		case index < 0 || !slices.Contains(plans[index].RoutineProbes(), f.key):
			f.ended.Text += " has been removed."
		case slices.ContainsFunc(plans[index].Verdicts, func(v verdict.Key) bool { return v.Covers(f.key) }):
			f.ended.Text += " has turned out to lead back to this server."
		default:
			f.ended.Text += " is up again."
			f.ended = withServing(f.ended, &plans[index], f.key.Zone, verdict.AllTypes)
		}
		b.out.recovery(f.ended)
	}
}

func (b *Block) outage(plan *route.Plan, outage verdict.Outage) fault[verdict.Key] {
	target, isFallback, _ := plan.Find(outage.Upstream)
	routine := plan.RoutineProbes()
	key := routine[slices.IndexFunc(routine, func(key verdict.Key) bool { return key.Upstream == outage.Upstream })]
	zone := key.Zone
	subject := fmt.Sprintf("%s %s (%s) for zone %q", logline.Role(isFallback), outage.Upstream, target.Position, zone)
	fields := slices.Concat([]string{"to", target.Addr.String(), "role", logline.Role(isFallback)}, PositionFields(target.Position), []string{"zone", zone})

	symptom := outage.Reason.Symptom()
	if outage.Detail != "" {
		symptom += " (" + outage.Detail + ")"
	}
	line := logline.New(logline.UpstreamDown, subject+" is down: "+symptom+".", fields...).With("reason", string(outage.Reason))
	line = withServing(line, plan, zone, verdict.AllTypes)
	if outage.Partial && plan.Rule(zone, verdict.AllTypes).First != nil {
		line.Text += " It may still know inside names, so it is still asked first."
	}
	if allSilent(plan) {
		line.Text += " " + advice.OwnWayOut(b.around.Place)
		line = line.With("cause", logline.OwnWayOut)
	} else {
		line.Text += " " + outage.Reason.Fix(target.Addr, b.around.Place)
	}
	return fault[verdict.Key]{key, line, logline.New(logline.UpstreamDown, subject, fields...)}
}

// allSilent reports whether the forward has several servers, and hears from none.
func allSilent(plan *route.Plan) bool {
	targets := plan.Targets()
	several := slices.ContainsFunc(targets, func(t corefile.Target) bool { return t.Addr != targets[0].Addr })
	return several && !slices.ContainsFunc(targets, func(t corefile.Target) bool { return !plan.Outage(t.Spec()).Reason.IsSilence() })
}
