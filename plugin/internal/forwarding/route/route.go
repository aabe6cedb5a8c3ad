// Package route turns forwards, fallbacks and verdicts into a plan of who serves what. It is pure.
package route

import (
	"cmp"
	"slices"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// Forward is a forward directive with its files and host names replaced by addresses.
type Forward struct {
	ID        string // stable across reloads
	Zone      string
	Scopes    []string // see corefile.Block.Scopes
	Shadowed  bool     // an earlier forward takes all its queries
	Private   bool     // narrower than its block
	Directive corefile.Forward
	Options   Options
	Upstreams []corefile.Target
	Fallbacks []corefile.Fallback
}

// Source says whose upstreams a Rule uses.
type Source int

// The sources.
const (
	Own Source = iota
	ZoneFallback
	GeneralFallback
	LastResort // the forward's own upstreams, which all loop: they may still know some names
	Nobody     // the answer is SERVFAIL
)

// IsFallback reports whether either kind of fallback serves.
func (s Source) IsFallback() bool { return s == ZoneFallback || s == GeneralFallback }

// MayFail reports whether loopguard itself may answer SERVFAIL, because every upstream loops or there is none.
func (s Source) MayFail() bool { return s == LastResort || s == Nobody }

// Rule routes the names under Zone, for one type or for verdict.AllTypes.
type Rule struct {
	Zone    string
	Type    uint16
	Source  Source
	To      []corefile.Target
	Looping []corefile.Target // the forward's own upstreams that loop
	Recent  *Recent           // nil unless Source is LastResort
	// Spare, with fallback_when_down, are the fallbacks for when all of To are down.
	Spare       []corefile.Target
	SpareSource Source
}

// Plan is the routing of one forward.
type Plan struct {
	Forward
	Verdicts []verdict.Key
	Rules    []Rule // most specific first; the last takes every name
}

// Compile plans one forward. Verdicts of other forwards are ignored.
func Compile(forward Forward, verdicts []verdict.Key) Plan {
	plan := Plan{Forward: forward}
	zones := append([]string{forward.Zone}, forward.Scopes...)
	for _, key := range verdicts {
		if key.Forward == forward.ID {
			plan.Verdicts = append(plan.Verdicts, key)
			zones = append(zones, key.Zone)
		}
	}
	for _, fallback := range forward.Fallbacks {
		// With fallback_when_down the zone needs a rule even to stay with its upstreams, since its parent's may lead to the general fallback.
		needed := func(rule Rule) bool { return rule.Source != Own || forward.Options.FallbackWhenDown }
		if fallback.Zone != "" && dnsname.Under(fallback.Zone, forward.Zone) && slices.ContainsFunc(plan.rulesAt(fallback.Zone), needed) {
			zones = append(zones, fallback.Zone)
		}
	}
	slices.SortFunc(zones, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) })
	for _, zone := range slices.Compact(zones) {
		plan.Rules = append(plan.Rules, plan.rulesAt(zone)...)
	}
	return plan
}

func (p *Plan) rulesAt(zone string) []Rule {
	var rules []Rule
	for _, key := range p.Verdicts {
		known := slices.ContainsFunc(rules, func(r Rule) bool { return r.Type == key.Type })
		if key.Type != verdict.AllTypes && !known && dnsname.Under(zone, key.Zone) {
			rules = append(rules, p.decide(zone, key.Type))
		}
	}
	return append(rules, p.decide(zone, verdict.AllTypes))
}

// decide takes the best that does not loop: the forward's own upstreams, or else the fallbacks.
func (p *Plan) decide(zone string, qtype uint16) Rule {
	rule, fallback, source := Rule{Zone: zone, Type: qtype, Source: Own}, p.FallbackFor(zone), ZoneFallback
	if fallback.Zone == "" {
		source = GeneralFallback
	}
	rule.To, rule.Looping = p.sift(p.Upstreams, zone, qtype)
	switch fallbacks, _ := p.sift(fallback.To, zone, qtype); {
	case len(rule.To) > 0 && p.Options.FallbackWhenDown:
		rule.Spare, rule.SpareSource = slices.DeleteFunc(fallbacks, func(t corefile.Target) bool {
			_, isFallback, _ := p.Find(t.Spec())
			return !isFallback
		}), source
	case len(rule.To) > 0:
	case len(fallbacks) > 0:
		rule.Source, rule.To = source, fallbacks
	case len(rule.Looping) > 0:
		rule.Source, rule.To, rule.Recent = LastResort, rule.Looping, new(Recent)
	default:
		rule.Source = Nobody
	}
	return rule
}

func (p *Plan) sift(upstreams []corefile.Target, name string, qtype uint16) (usable, looping []corefile.Target) {
	for _, upstream := range upstreams {
		spec := upstream.Spec()
		if slices.ContainsFunc(p.Verdicts, func(k verdict.Key) bool { return k.Upstream == spec && k.Holds(name, qtype) }) {
			looping = append(looping, upstream)
		} else {
			usable = append(usable, upstream)
		}
	}
	return usable, looping
}

// FallbackFor returns the longest match. There is no second choice, so that private names cannot leak.
func (f *Forward) FallbackFor(name string) corefile.Fallback {
	var best corefile.Fallback
	for _, fallback := range f.Fallbacks {
		if len(fallback.Zone) >= len(best.Zone) && (fallback.Zone == "" || dnsname.Under(name, fallback.Zone)) {
			best = fallback
		}
	}
	return best
}

// RuleIndex returns the index of the rule for a query that the forward takes. It does not allocate.
func (p *Plan) RuleIndex(name string, qtype uint16) int {
	last := len(p.Rules) - 1
	for i := range last {
		if rule := &p.Rules[i]; (rule.Type == verdict.AllTypes || rule.Type == qtype) && dnsname.Under(name, rule.Zone) {
			return i
		}
	}
	return last
}

// Rule returns the rule for a query that the forward takes.
func (p *Plan) Rule(name string, qtype uint16) *Rule { return &p.Rules[p.RuleIndex(name, qtype)] }

// Loops reports whether a verdict says what the key does.
func (p *Plan) Loops(key verdict.Key) bool {
	return slices.ContainsFunc(p.Verdicts, func(v verdict.Key) bool { return v.Covers(key) })
}

// HasAlternative reports whether a query would still be served without this upstream.
func (p *Plan) HasAlternative(key verdict.Key) bool {
	usable, _ := p.sift(slices.Concat(p.Upstreams, p.FallbackFor(key.Zone).To), key.Zone, key.Type)
	return slices.ContainsFunc(usable, func(t corefile.Target) bool { return t.Spec() != key.Upstream })
}

// ScopeOf returns the scope that holds name.
func (f *Forward) ScopeOf(name string) (string, bool) {
	index := slices.IndexFunc(f.Scopes, func(scope string) bool { return dnsname.Under(name, scope) })
	if index < 0 {
		return "", false
	}
	return f.Scopes[index], true
}

// Targets returns every upstream and fallback. One may be there twice.
func (f *Forward) Targets() []corefile.Target {
	all := slices.Clone(f.Upstreams)
	for _, fallback := range f.Fallbacks {
		all = append(all, fallback.To...)
	}
	return all
}

// Find returns the upstream or fallback with this spec.
func (f *Forward) Find(spec string) (target corefile.Target, isFallback, found bool) {
	for i, target := range f.Targets() {
		if target.Spec() == spec {
			return target, i >= len(f.Upstreams), true
		}
	}
	return corefile.Target{}, false, false
}

// RoutineProbes returns the probes that are due at each interval: every upstream and fallback, in every scope.
func (f *Forward) RoutineProbes() []verdict.Key {
	var keys []verdict.Key
	add := func(targets []corefile.Target, zone string) {
		for _, target := range targets {
			if key := (verdict.Key{Forward: f.ID, Upstream: target.Spec(), Zone: zone, Type: verdict.RoutineType}); !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	for _, scope := range f.Scopes {
		add(f.Upstreams, scope)
		add(f.FallbackFor(scope).To, scope)
		for _, fallback := range f.Fallbacks {
			if fallback.Zone != "" && dnsname.Under(fallback.Zone, scope) {
				add(fallback.To, fallback.Zone)
			}
		}
	}
	return keys
}
