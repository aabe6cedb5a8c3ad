package guard

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/loops/detect"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
)

// server is an upstream or fallback, as forward names it, of the forward at an index.
type server struct {
	forward int
	addr    string
}

// answerTimes has when the detector is next to hear of an answer from each server, as the time since the guard started.
type answerTimes map[server]*atomic.Int64

func newAnswerTimes(plans route.Plans) *answerTimes {
	times := answerTimes{}
	for i := range plans {
		for _, target := range plans[i].Targets() {
			times[server{i, target.Addr.String()}] = new(atomic.Int64)
		}
	}
	return &times
}

// answered tells the detector of an answer. For most queries of a busy server, it only reads the clock.
func (g *Guard) answered(from server, r *dns.Msg, tcp bool) {
	due, elapsed := (*g.answerTimes.Load())[from], time.Since(g.started)
	if due == nil || due.Load() > int64(elapsed) {
		return
	}
	due.Store(int64(elapsed + detect.AnsweredEvery))
	query := detect.Query{Msg: r.Copy(), TCP: tcp}
	g.post(func(now time.Time) { g.detector.Answered(now, from.forward, from.addr, query) })
}

// awaitCheck returns once it is known whether a server is down.
func (g *Guard) awaitCheck(ctx context.Context, failed server) {
	var checked chan struct{}
	g.call(func(time.Time) {
		if g.awaited[failed] == nil {
			g.awaited[failed] = make(chan struct{})
		}
		checked = g.awaited[failed]
	})
	select {
	case <-checked:
	case <-ctx.Done():
	case <-g.stopped:
	}
}

// releaseChecked must come after the change of route that a check has led to.
func (g *Guard) releaseChecked() {
	for awaited, checked := range g.awaited {
		if !g.detector.Checking(awaited.forward, awaited.addr) {
			close(checked)
			delete(g.awaited, awaited)
		}
	}
}

func (g *Guard) hasReturned(q dns.Question) (returned bool) {
	g.call(func(time.Time) { returned = g.detector.Returned(q) })
	return returned
}

func (g *Guard) ask(q *detect.Question) {
	g.asking.Add(1)
	defer g.asking.Add(-1)
	var failure probe.Failure // an upstream that cannot be asked is not called down
	if prober := g.Router.Chain().Prober(q.Key); prober != nil {
		failure = probe.FailureOf(prober.Ask(g.ctx, q.Msg.Copy(), q.TCP))
	}
	g.call(func(now time.Time) { g.detector.Responded(now, q, failure) })
}
