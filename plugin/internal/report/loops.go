package report

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

func (b *Block) syncLoops(now time.Time, state State) {
	plans, known := state.Plans, slices.Collect(maps.Keys(b.loops))
	var faults []fault[verdict.Key]
	for i := range plans {
		for _, key := range plans[i].Verdicts {
			target, isFallback, _ := plans[i].Find(key.Upstream)
			faults = append(faults, b.loop(state, i, key, target, isFallback))
			// A known loop that has grown is not a new one, and has not ended.
			if !slices.ContainsFunc(known, key.Covers) {
				b.count(loopsDetected, target.Addr.String())
			}
			maps.DeleteFunc(b.loops, func(old verdict.Key, _ entry[verdict.Key]) bool { return old != key && key.Covers(old) })
		}
	}
	for _, f := range b.loops.sync(b.out, faults, now) {
		if index := plans.Index(f.key.Forward); index >= 0 {
			f.ended = state.withServing(f.ended, index, f.key.Zone, f.key.Type)
		} else {
			f.ended.Text += " Its forward has been removed."
		}
		b.out.recovery(f.ended)
	}
}

func (b *Block) loop(state State, index int, key verdict.Key, target corefile.Target, isFallback bool) fault[verdict.Key] {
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
	line := state.withServing(say("forwarding loop: %s leads back to this server for %s."), index, key.Zone, key.Type).With("cause", string(cause))
	// The kubelet has no part in an address that the Corefile names itself.
	if target.Path != "" && !isFallback && b.around.Place == advice.InKubernetes {
		line.Text += " " + cause.Fix(advice.InKubernetes) + " " + advice.OtherPods
	} else {
		line.Text += " " + cause.Fix(advice.Elsewhere)
	}
	return fault[verdict.Key]{key, line, say("loop gone: %s was removed or has stopped leading back to this server for %s.")}
}

// PositionFields returns the fields that say where something was written.
func PositionFields(at corefile.Position) []string {
	if at.Line == 0 {
		return []string{"file", at.File}
	}
	return []string{"file", at.File, "line", strconv.Itoa(at.Line)}
}
