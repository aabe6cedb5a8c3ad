package route

import (
	"slices"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/verdict"
)

// standing ranks upstreams and fallbacks by their outages. The lowest is the best.
type standing int

const (
	up standing = iota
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

func (p *Plan) standing(target corefile.Target) standing {
	switch outage := p.Outage(target.Spec()); {
	case outage.Reason == "":
		return up
	case outage.Recovering:
		return recovering
	}
	return down
}

// best returns the targets that stand best, and their standing.
func best(targets []corefile.Target, stands func(corefile.Target) standing) ([]corefile.Target, standing) {
	lowest := absent
	for _, target := range targets {
		lowest = min(lowest, stands(target))
	}
	return slices.DeleteFunc(slices.Clone(targets), func(t corefile.Target) bool { return stands(t) != lowest }), lowest
}
