package route

import (
	"slices"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// rank orders upstreams and fallbacks by their outages. The lowest is the best.
type rank int

const (
	up rank = iota
	recovering
	down
	absent // of an empty list
)

// Outage returns the outage of an upstream or fallback, which is zero if it is not down.
func (p *Plan) Outage(spec string) verdict.Outage {
	if i := slices.IndexFunc(p.Outages, func(o verdict.Outage) bool { return o.Upstream == spec }); i >= 0 {
		return p.Outages[i]
	}
	return verdict.Outage{}
}

func (p *Plan) rank(target corefile.Target) rank {
	switch outage := p.Outage(target.Spec()); {
	case outage.Reason == "":
		return up
	case outage.Recovering:
		return recovering
	}
	return down
}

// best returns the targets with the best rank, and that rank.
func best(targets []corefile.Target, rankOf func(corefile.Target) rank) ([]corefile.Target, rank) {
	lowest := absent
	for _, target := range targets {
		lowest = min(lowest, rankOf(target))
	}
	return slices.DeleteFunc(slices.Clone(targets), func(t corefile.Target) bool { return rankOf(t) != lowest }), lowest
}
