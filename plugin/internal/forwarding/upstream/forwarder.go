// Package upstream keeps a running instance of the forward plugin for each rule of a block's plans, and for each upstream's probes.
package upstream

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/plugin/dnstap"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// retireAfter lets the queries inside a replaced forward finish, which gives up after about 6 s.
const retireAfter = 10 * time.Second

// instanceKey identifies a running forward. One that a new plan still needs is kept, with its connections and health.
type instanceKey struct {
	forward    string
	to         string
	isFallback bool
	inOrder    bool // the host's resolvers are tried before the other fallbacks
	forProbes  bool
}

// Chain is a snapshot of the routing of one block. It does not change, and is safe for concurrent use.
type Chain struct {
	route.Plans
	// MayFail is set if the Source of some rule may fail.
	MayFail bool
	// ProberErrors has the upstreams that cannot be probed, and why.
	ProberErrors map[corefile.Target]error

	forwards [][]*host.Forward // by plan and rule; nil for route.Nobody
	firsts   map[*route.Rule]*host.Forward
	probers  map[verdict.Key]*host.Forward
}

// Route returns the rule of the forward at index for a query, and the instance that serves it, if any. It does not allocate.
func (c *Chain) Route(index int, name string, qtype uint16) (*route.Rule, *host.Forward) {
	rule := c.Plans[index].RuleIndex(name, qtype)
	return &c.Plans[index].Rules[rule], c.forwards[index][rule]
}

// RouteAfter is Route, but returns the rule's First as long as its instance is not among those that are spent.
func (c *Chain) RouteAfter(spent []*host.Forward, index int, q dns.Question) (*route.Rule, *host.Forward) {
	rule, instance := c.Route(index, q.Name, q.Qtype)
	if first := rule.First; first != nil && !slices.Contains(spent, c.firsts[first]) && !c.Withholds(index, first, q.Name) {
		return first, c.firsts[first]
	}
	return rule, instance
}

// Prober returns a forward that has only the key's upstream, or nil.
func (c *Chain) Prober(key verdict.Key) *host.Forward { return c.probers[key.With("", 0)] }

// Router publishes the current Chain. Only the method Chain is safe for concurrent use.
type Router struct {
	Root string         // for relative TLS file names
	Tap  *dnstap.Dnstap // may be nil

	chain   atomic.Pointer[Chain]
	running map[instanceKey]*host.Forward
}

// Chain returns the current routing. It is nil until Apply has succeeded.
func (r *Router) Chain() *Chain { return r.chain.Load() }

// Apply publishes plans. After an error the last Chain stays in place.
func (r *Router) Apply(plans route.Plans) error {
	chain := &Chain{
		Plans: plans, ProberErrors: map[corefile.Target]error{},
		forwards: make([][]*host.Forward, len(plans)), firsts: map[*route.Rule]*host.Forward{}, probers: map[verdict.Key]*host.Forward{},
	}
	if r.running == nil {
		r.running = map[instanceKey]*host.Forward{}
	}
	needed := map[*host.Forward]bool{}
	for i := range plans {
		plan := &plans[i]
		for _, rule := range plan.Rules {
			instance, err := r.instance(plan, rule.To, instanceKey{isFallback: rule.Source.IsFallback()}, i+1 < len(plans))
			if first := rule.First; err == nil && first != nil {
				chain.firsts[first], err = r.instance(plan, first.To, instanceKey{isFallback: first.Source.IsFallback()}, i+1 < len(plans))
				needed[chain.firsts[first]] = true
			}
			if err != nil {
				return &corefile.Error{Position: plan.Directive.Position, Message: err.Error()}
			}
			chain.forwards[i], needed[instance] = append(chain.forwards[i], instance), true
			chain.MayFail = chain.MayFail || rule.Source.MayFail()
		}
		// A fallback's prober has the fallback's options, so this also finds out now whether it could serve.
		for _, target := range plan.Targets() {
			_, isFallback, _ := plan.Find(target.Spec())
			prober, err := r.instance(plan, []corefile.Target{target}, instanceKey{isFallback: isFallback, forProbes: true}, false)
			if err != nil {
				chain.ProberErrors[target] = err
			}
			chain.probers[verdict.Key{Forward: plan.ID, Upstream: target.Spec()}], needed[prober] = prober, true
		}
	}
	r.chain.Store(chain)
	maps.DeleteFunc(r.running, func(_ instanceKey, instance *host.Forward) bool {
		if !needed[instance] {
			time.AfterFunc(retireAfter, instance.Stop)
		}
		return !needed[instance]
	})
	return nil
}

func (r *Router) instance(plan *route.Plan, to []corefile.Target, key instanceKey, hasNext bool) (*host.Forward, error) {
	key.forward, key.to = plan.ID, strings.Join(corefile.Specs(to), " ")
	key.inOrder = len(to) > 0 && to[0].OfHost
	if instance := r.running[key]; instance != nil || len(to) == 0 {
		return instance, nil
	}
	config := host.ForwardConfig{Root: r.Root, HasNext: hasNext && plan.Directive.PassesOn()}
	if !key.forProbes {
		config.Tap = r.Tap
	}
	for _, target := range to {
		config.To = append(config.To, fit(slices.Clone(plan.Directive.Options), target, key))
	}
	instance, err := host.StartForward(config)
	if err == nil {
		r.running[key] = instance
	}
	return instance, err
}

// Stop ends every forward's health checks. The last Chain can still serve.
func (r *Router) Stop() {
	for _, instance := range r.running {
		instance.Stop()
	}
	clear(r.running)
}
