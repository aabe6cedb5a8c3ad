package forwarder

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/dnstap"
	"github.com/coredns/coredns/plugin/forward"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/reply"
	"github.com/loopguard/loopguard/plugin/internal/route"
)

const (
	pluginName         = "loopguard"
	defaultReadTimeout = 2 * time.Second // forward's
	// retireAfter lets the queries inside a replaced forward finish.
	retireAfter = 10 * time.Second
)

// instanceKey identifies a running forward. One that a new plan still needs is kept, with its connections and health.
type instanceKey struct {
	stage      int
	to         string
	isFallback bool
	forProbes  bool
}

// Config is what a Router needs to know of its block.
type Config struct {
	Block corefile.Block
	Root  string         // for relative TLS file names
	Tail  plugin.Handler // after the last forward; may be nil
	Tap   *dnstap.Dnstap // may be nil
	// Passed is told when `next` passes a query to a fallback or fails it.
	Passed func(context.Context, route.Source)
}

// Router publishes the current Chain. Chain and ServeTail are safe for concurrent use; the caller serialises the rest.
type Router struct {
	chain  atomic.Pointer[Chain]
	stages []stage
	root   string
	tail   plugin.Handler
	tap    *dnstap.Dnstap
	passed func(context.Context, route.Source)

	running map[instanceKey]*forward.Forward
}

// NewRouter returns a Router that has no Chain until Apply succeeds.
func NewRouter(config Config) *Router {
	r := &Router{root: config.Root, tail: config.Tail, tap: config.Tap, passed: config.Passed, running: map[instanceKey]*forward.Forward{}}
	for _, directive := range config.Block.Forwards {
		s := stage{Forward: directive, private: !config.Block.CoversAll(directive), passesOn: directive.PassesOn(), readTimeout: defaultReadTimeout}
		s.passesFailure = slices.ContainsFunc(directive.Values("next"), func(rcode string) bool { return strings.EqualFold(rcode, "SERVFAIL") })
		for _, value := range directive.Values("read_timeout") {
			s.readTimeout, _ = time.ParseDuration(value) // forward has checked it
		}
		r.stages = append(r.stages, s)
	}
	return r
}

// Chain returns the current routing.
func (r *Router) Chain() *Chain { return r.chain.Load() }

// Apply publishes plans, one for each forward. After an error the last Chain stays in place.
func (r *Router) Apply(plans []route.Plan) error {
	chain := &Chain{router: r, Plans: plans, legs: make([][]Leg, len(plans))}
	needed := map[instanceKey]bool{}
	for i := range plans {
		for j := range plans[i].Rules {
			leg := Leg{Rule: &plans[i].Rules[j], Plan: &plans[i], chain: chain, stage: i}
			if leg.Source == route.Nobody {
				chain.failing = true
			} else {
				key := instanceKey{stage: i, to: strings.Join(specs(leg.To), " "), isFallback: leg.Source.IsFallback()}
				var err error
				if leg.handler, err = r.instance(key); err != nil {
					return err
				}
				needed[key] = true
			}
			chain.legs[i] = append(chain.legs[i], leg)
		}
	}
	r.chain.Store(chain)

	maps.DeleteFunc(r.running, func(key instanceKey, instance *forward.Forward) bool {
		keep := needed[key]
		if key.forProbes {
			_, _, keep = plans[key.stage].Find(key.to)
		}
		if !keep {
			time.AfterFunc(retireAfter, func() { _ = instance.OnShutdown() })
		}
		return !keep
	})
	return nil
}

func specs(targets []corefile.Target) []string {
	all := make([]string, len(targets))
	for i, target := range targets {
		all[i] = target.Spec()
	}
	return all
}

// Prober returns a forward that has only this upstream, with the transport of the forward at index.
func (r *Router) Prober(index int, spec string) (plugin.Handler, error) {
	_, isFallback, _ := r.Chain().Plans[index].Find(spec)
	return r.instance(instanceKey{stage: index, to: spec, isFallback: isFallback, forProbes: true})
}

func (r *Router) instance(key instanceKey) (*forward.Forward, error) {
	if instance, ok := r.running[key]; ok {
		return instance, nil
	}
	s := r.stages[key.stage]
	options := optionsFor(s.Forward, key.isFallback)
	if key.forProbes {
		options = probeOptions(s.Forward, key.isFallback)
	}
	instance, err := build(r.root, ".", strings.Fields(key.to), options)
	if err != nil {
		return nil, &corefile.Error{Position: s.Position, Message: err.Error()}
	}
	if !key.forProbes && r.tap != nil {
		instance.SetTapPlugin(r.tap)
	}
	if !key.forProbes && s.passesOn && key.stage+1 < len(r.stages) {
		resume := func(ctx context.Context, w dns.ResponseWriter, m *dns.Msg) (int, error) {
			return r.resume(ctx, w, m, key.stage+1)
		}
		if instance.Next, err = bridgeTo(plugin.HandlerFunc(resume)); err != nil {
			return nil, err
		}
	}
	r.running[key] = instance
	return instance, instance.OnStartup()
}

// resume serves a query that the forward before first has passed on.
func (r *Router) resume(ctx context.Context, w dns.ResponseWriter, m *dns.Msg, first int) (int, error) {
	q := m.Question[0]
	leg := r.Chain().pickFrom(first, q.Name, q.Qtype)
	if leg == nil {
		return r.ServeTail(ctx, w, m)
	}
	if leg.withholds(q.Name) {
		r.passed(ctx, route.Nobody)
		return reply.Fail(w, m, "a private name is not sent to the general fallback")
	}
	r.passed(ctx, leg.Source)
	return leg.ServeDNS(ctx, w, m)
}

// ServeTail serves a query that no forward takes.
func (r *Router) ServeTail(ctx context.Context, w dns.ResponseWriter, m *dns.Msg) (int, error) {
	name := "forward" // as in stock CoreDNS's "no next plugin found"
	if len(r.stages) == 0 {
		name = pluginName
	}
	return plugin.NextOrFailure(name, r.tail, ctx, w, m)
}

// Stop ends every forward's health checks. forward closes its sockets when it is garbage collected.
func (r *Router) Stop() {
	for _, instance := range r.running {
		_ = instance.OnShutdown()
	}
	clear(r.running)
}
