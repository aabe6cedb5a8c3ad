// Package upstream is a block's upstreams and fallbacks at run time: each one's way onto the wire, its health and its checks.
package upstream

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/health"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// Wire sends to one upstream. It is a host.Forward, except on a fake clock, which real sockets would stop.
type Wire interface {
	Try(client *host.Client, r *dns.Msg, connectBy time.Time, newConnection bool) *reply.Result
	Check(ctx context.Context, r *dns.Msg, tcp bool) *reply.Result
	Probe(ctx context.Context, r *dns.Msg, tcp bool) *reply.Result
	Unhealthy() bool
	Stop()
}

// Upstream is one upstream or fallback of one forward. It is safe for concurrent use.
type Upstream struct {
	Wire
	Key        verdict.Key // with no zone or type
	IsFallback bool

	pool    *Pool
	target  corefile.Target
	options route.Options
	// These are as health has them, for queries to read without the lock.
	down       atomic.Bool
	slow, late atomic.Int64
	stalled    atomic.Bool // a query has been late there since the last answer

	mu     sync.Mutex
	health health.Health
	zones  []string // where it may be asked made-up names; none while it loops in all of them
}

// update gives health an event, and carries out what comes of it.
func (u *Upstream) update(event func(h *health.Health) *health.Check) {
	check, zones, changed := u.judge(event)
	if check != nil {
		go u.check(check, zones)
	}
	if changed {
		u.pool.changed()
	}
}

func (u *Upstream) judge(event func(h *health.Health) *health.Check) (check *health.Check, zones []string, changed bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	h := &u.health
	outage, inDoubt, lossy := h.Outage(), h.InDoubt(), h.Lossy()
	if check = event(h); len(u.zones) == 0 { // the loop says why it fails
		h.Forget(false)
		check = nil
	}
	u.down.Store(h.Down())
	u.slow.Store(int64(h.Slow()))
	u.late.Store(int64(h.Late()))
	return check, u.zones, outage != h.Outage() || inDoubt && !h.InDoubt() || lossy != h.Lossy()
}

func read[T any](u *Upstream, get func(*health.Health) T) T {
	u.mu.Lock()
	defer u.mu.Unlock()
	return get(&u.health)
}

func (u *Upstream) snapshot() health.Health {
	return read(u, func(h *health.Health) health.Health { return *h })
}

// Down reports whether a check has found the upstream down.
func (u *Upstream) Down() bool { return u.down.Load() }

// Slow returns the time after which a query is unusually late.
func (u *Upstream) Slow() time.Duration { return time.Duration(u.slow.Load()) }

// Late returns the time after which a query is worth sending again.
func (u *Upstream) Late() time.Duration { return time.Duration(u.late.Load()) }

// LateOnStream is Late for a query that may have had to open a connection first.
func (u *Upstream) LateOnStream() time.Duration { return read(u, (*health.Health).LateOnStream) }

// IsStream reports whether a client's query goes there over a connection.
func (u *Upstream) IsStream(clientTCP bool) bool {
	return u.target.Encrypted() || u.options.OverTCP(clientTCP)
}

// Stall notes a late query, and reports whether there has been another since the last answer.
func (u *Upstream) Stall() bool { return u.stalled.Swap(true) }

// Spend reports whether the budget allows a query that has had so many resends another, to this upstream.
func (u *Upstream) Spend(resends int) bool {
	return read(u, func(h *health.Health) bool { return h.Spend(resends) })
}

// Refund takes a resend that has been answered first.
func (u *Upstream) Refund() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.health.Refund()
}

// Outage returns why the upstream is down, or zero.
func (u *Upstream) Outage() health.Failure { return read(u, (*health.Health).Outage) }

// InDoubt reports whether a check may be about to find it down.
func (u *Upstream) InDoubt() bool { return read(u, (*health.Health).InDoubt) }

// HeadStart returns how long a query waits for it alone, while it is down.
func (u *Upstream) HeadStart() time.Duration { return read(u, (*health.Health).HeadStart) }

// Tried takes the end of a client's query there.
func (u *Upstream) Tried(now time.Time, t health.Try) {
	if t.Answered() {
		u.stalled.Store(false)
	}
	u.update(func(h *health.Health) *health.Check { return h.Tried(now, t, u.target.Addr.Addr()) })
}

// Doubt takes a client's query that is late there, or that has passed it over for failing forward's health check.
func (u *Upstream) Doubt(q health.Query) {
	u.update(func(h *health.Health) *health.Check { return h.Doubt(time.Now(), q, health.Failure{}) })
}

// SendProbe returns the reply to a loop probe.
func (u *Upstream) SendProbe(query *dns.Msg, tcp, routine bool) probe.Reply {
	ctx, cancel := context.WithTimeout(u.pool.life, probe.Window)
	defer cancel()
	sent := time.Now()
	got := probe.Read(u.Probe(ctx, query, u.options.OverTCP(tcp)).Msg)
	if now, answered := time.Now(), got.Kind == verdict.Clean; routine && !got.Marked {
		u.update(func(h *health.Health) *health.Check {
			if check := h.Probed(now, answered, now.Sub(sent)); answered || !u.IsFallback {
				return check
			}
			return h.DoubtUnasked(now, false) // no client would show that a fallback is dead before it is needed
		})
	}
	return got
}
