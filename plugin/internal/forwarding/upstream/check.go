package upstream

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/health"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

const (
	// clientTimeout is the shortest wait of common clients, and forward's default read_timeout.
	clientTimeout = 2 * time.Second
	// rescueTime is what a hurried check leaves of that, for the doubt before it and the fallback after it.
	rescueTime = 1100 * time.Millisecond
	// questionTimeout is forward's for a whole query. Its own for a TCP connection can be 30 s.
	questionTimeout = 5 * time.Second
)

// check asks made-up names until one is answered.
//
// With fallback_when_down or serve_stale, clients wait for the verdict, so a name that is late counts as failed. Otherwise
// each has all the time that a client's query has. Only where failed queries wait too does a failure send the next name at once.
func (u *Upstream) check(c *health.Check, zones []string) {
	defer host.Recover(func() {})
	hurry, timeout := u.options.ActsOnOutages() && c.Questions > 1, max(u.options.ReadTimeout, clientTimeout)
	var timeIsUp <-chan time.Time
	gap := timeout / 5
	if hurry {
		length := max(u.Slow(), timeout-rescueTime)
		timeIsUp, gap = time.After(length), length/8 // the last name leaves with over a third of the time left
	}

	var found health.Failure
	conclude := func() {
		u.update(func(h *health.Health) *health.Check {
			h.Failed(time.Now(), c, found)
			return nil
		})
	}
	failures, next := make(chan health.Failure, c.Questions), time.NewTimer(0)
	for asked, ended := 0, 0; ended < c.Questions; {
		select {
		case <-next.C:
			if !read(u, func(h *health.Health) bool { return h.Runs(c) }) {
				return
			}
			if asked == c.Questions/2 && ended == 0 && asked > 0 {
				u.pool.doubtOthers(u)
			}
			go func(n int) { failures <- u.ask(c, zones, n) }(asked)
			if asked++; asked < c.Questions {
				next.Reset(gap)
			}
		case failure := <-failures:
			found = found.With(failure)
			if ended++; u.options.FallbackWhenDown && ended == asked && asked < c.Questions {
				next.Reset(0)
			}
		case <-timeIsUp:
			conclude()
		case <-u.pool.life.Done():
			return
		}
	}
	conclude()
}

// ask asks a check's nth name. It tells health of a good response, and otherwise returns what the failure shows.
func (u *Upstream) ask(c *health.Check, zones []string, n int) health.Failure {
	defer host.Recover(func() {})
	zone, inZone := zones[rand.IntN(len(zones))], c.Under == "" || n%2 == 0
	if !inZone {
		zone = c.Under
	} else if zone == "." {
		zone = verdict.Witnesses[n%len(verdict.Witnesses)]
	}
	query := new(dns.Msg).SetQuestion(u.pool.madeUp(zone), verdict.RoutineType)
	ctx, cancel := context.WithTimeout(u.pool.life, max(questionTimeout, u.options.ReadTimeout))
	defer cancel()

	// The last name goes another way, on a new socket and without plain TCP. That shows whether only the clients' way is at fault.
	send, tcp, otherWay := u.Check, c.TCP, n > 0 && n == c.Questions-1
	if otherWay {
		send, tcp = u.Probe, false
	}
	result, overUDPInstead := send(ctx, query, tcp), otherWay && !u.target.Encrypted() && u.options.OverTCP(c.TCP)
	failure := health.FailureOf(result, u.target.Addr.Addr())
	switch good := result.Answered() || c.Lenient && result.Msg != nil; {
	case overUDPInstead && u.options.ForceTCP && result.Msg != nil:
		return health.Failure{Down: advice.Down{Cause: advice.TCPBlocked}}
	case good:
		u.update(func(h *health.Health) *health.Check {
			h.Passed(time.Now(), inZone && result.Answered())
			return nil
		})
	case !overUDPInstead:
		return failure
	}
	return health.Failure{}
}

// madeUp returns a new name under zone, which IsOwnCheck knows.
func (p *Pool) madeUp(zone string) string {
	return fmt.Sprintf("%s%08x.%s", p.checkPrefix, rand.Uint32(), strings.TrimPrefix(probe.DeepestZone(zone), "."))
}

// IsOwnCheck reports whether a query is a check of this pool's that has come back through a loop.
func (p *Pool) IsOwnCheck(name string) bool {
	return len(name) > len(p.checkPrefix) && strings.EqualFold(name[:len(p.checkPrefix)], p.checkPrefix)
}

// doubtOthers checks the forward's other servers beside one that is silent, before a query is moved to one that is dead too.
func (p *Pool) doubtOthers(silent *Upstream) {
	for _, u := range p.Routing().upstreams {
		if u != silent && u.Key.Forward == silent.Key.Forward {
			u.update(func(h *health.Health) *health.Check { return h.DoubtUnasked(time.Now(), !u.IsFallback) })
		}
	}
}
