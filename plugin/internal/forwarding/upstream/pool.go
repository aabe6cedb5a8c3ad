package upstream

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/health"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

const (
	// retireAfter lets the queries at an upstream that was removed finish, which give up after about 6 s.
	retireAfter = 10 * time.Second
	// Until its first routine probe has ended, an upstream is given the longest delay that lets a check still rescue
	// a client, or if it is encrypted, half of what forward allows for a handshake.
	firstDelay, firstEncryptedDelay = 400 * time.Millisecond, 1250 * time.Millisecond
)

// Route is a rule with its servers.
type Route struct {
	*route.Rule
	Servers, Spares []*Upstream
}

// Routing is a snapshot of who serves what in one block. It does not change, and is safe for concurrent use.
type Routing struct {
	route.Plans
	// MayFail is set if the Source of some rule may fail.
	MayFail bool
	// Unusable has the servers whose options forward refuses, and why. No rule needs them yet.
	Unusable map[corefile.Target]error

	routes    [][]Route // by plan and rule
	upstreams map[verdict.Key]*Upstream
}

// Route returns that of the forward at index for a query. It does not allocate.
func (r *Routing) Route(index int, name string, qtype uint16) *Route {
	return &r.routes[index][r.Plans[index].RuleIndex(name, qtype)]
}

// Upstream returns the one that the key is about, or nil.
func (r *Routing) Upstream(key verdict.Key) *Upstream { return r.upstreams[key.With("", 0)] }

// Verdicts returns the servers that are down, and the others that lose queries, by keys with no zone or type.
// If they are not settled, a check may be about to add another outage of the same forward.
func (r *Routing) Verdicts() (outages map[verdict.Key]health.Failure, losses map[verdict.Key]health.Loss, settled bool) {
	outages, losses, settled = map[verdict.Key]health.Failure{}, map[verdict.Key]health.Loss{}, true
	inDoubt, down := map[string]bool{}, map[string]bool{}
	for key, u := range r.upstreams {
		h := u.snapshot()
		if inDoubt[key.Forward] = inDoubt[key.Forward] || h.InDoubt(); h.Down() {
			outages[key], down[key.Forward] = h.Outage(), true
		} else if h.Lossy() {
			losses[key] = h.Loss()
		}
		settled = settled && (!inDoubt[key.Forward] || !down[key.Forward])
	}
	return outages, losses, settled
}

// Pool keeps a block's upstreams running. Only one goroutine at a time may call Apply or Stop.
type Pool struct {
	changed     func()
	connect     func(host.ForwardConfig) (Wire, error)
	life        context.Context
	checkPrefix string
	routing     atomic.Pointer[Routing]
	inherited   map[verdict.Key]health.Health
}

// NewPool returns a Pool with no Routing yet. Its probes and checks end with life.
// It calls changed, which must not block, when a verdict on health has changed or a doubt has ended.
func NewPool(life context.Context, connect func(host.ForwardConfig) (Wire, error), changed func()) *Pool {
	p := &Pool{changed: changed, connect: connect, life: life, checkPrefix: fmt.Sprintf("lg%08x", rand.Uint32()), inherited: map[verdict.Key]health.Health{}}
	p.routing.Store(new(Routing))
	return p
}

// Adopt copies what the Pool from before a reload knows. Call it before Apply.
func (p *Pool) Adopt(old *Pool) {
	for key, u := range old.Routing().upstreams {
		known := u.snapshot()
		known.Forget(true)
		p.inherited[key] = known
	}
}

// Routing returns the current one.
func (p *Pool) Routing() *Routing { return p.routing.Load() }

// Apply publishes plans. An upstream that they still have keeps its connections and health. After an error the last Routing stays.
func (p *Pool) Apply(plans route.Plans) error {
	before := p.Routing()
	routing := &Routing{Plans: plans, Unusable: map[corefile.Target]error{}, routes: make([][]Route, len(plans)), upstreams: map[verdict.Key]*Upstream{}}
	for i := range plans {
		plan := &plans[i]
		servers := func(targets []corefile.Target) (all []*Upstream, err error) {
			for _, target := range targets {
				if u, failed := p.start(routing, plan, target.Spec()); failed != nil {
					err, routing.Unusable[target] = failed, failed
				} else {
					all = append(all, u)
				}
			}
			return all, err
		}
		_, _ = servers(plan.Targets()) // this finds out now whether a fallback could serve
		for j := range plan.Rules {
			rule := &plan.Rules[j]
			to, err := servers(rule.To)
			if err != nil {
				retire(routing, before)
				return &corefile.Error{Position: plan.Directive.Position, Message: err.Error()}
			}
			spares, _ := servers(rule.Spare)
			routing.routes[i], routing.MayFail = append(routing.routes[i], Route{rule, to, spares}), routing.MayFail || rule.Source.MayFail()
		}
	}
	for i := range plans {
		routing.setZones(&plans[i])
	}
	p.routing.Store(routing)
	p.inherited = nil
	retire(before, routing)
	return nil
}

// start adds an upstream to a Routing that is being made.
func (p *Pool) start(routing *Routing, plan *route.Plan, spec string) (*Upstream, error) {
	key := verdict.Key{Forward: plan.ID, Upstream: spec}
	target, isFallback, _ := plan.Find(spec)
	for _, known := range []*Routing{routing, p.Routing()} {
		if u := known.upstreams[key]; u != nil && u.IsFallback == isFallback {
			routing.upstreams[key] = u
			return u, nil
		}
	}
	wire, err := p.connect(host.ForwardConfig{
		Directive: plan.Directive, Target: target, IsFallback: isFallback, ProbeTimeout: max(probe.Window, plan.Options.ReadTimeout),
	})
	if err != nil {
		return nil, err
	}
	u := &Upstream{Wire: wire, Key: key, IsFallback: isFallback, pool: p, target: target, options: plan.Options, health: health.New(firstDelay)}
	if known, found := p.inherited[key]; found {
		u.health = known
	} else if target.Encrypted() {
		u.health = health.New(firstEncryptedDelay)
	}
	routing.upstreams[key] = u
	return u, nil
}

func (r *Routing) setZones(plan *route.Plan) {
	zones := map[*Upstream][]string{}
	for _, key := range plan.RoutineProbes() {
		if u := r.Upstream(key); u != nil && !plan.Loops(key) {
			zones[u] = append(zones[u], key.Zone)
		}
	}
	for _, u := range r.upstreams {
		if u.Key.Forward == plan.ID {
			u.update(func(*health.Health) *health.Check {
				u.zones = zones[u]
				return nil
			})
		}
	}
}

func retire(from, kept *Routing) {
	for key, u := range from.upstreams {
		if kept.upstreams[key] != u {
			time.AfterFunc(retireAfter, u.Stop)
		}
	}
}

// Stop ends forward's health checks. The last Routing can still serve.
func (p *Pool) Stop() {
	for _, u := range p.Routing().upstreams {
		u.Stop()
	}
}
