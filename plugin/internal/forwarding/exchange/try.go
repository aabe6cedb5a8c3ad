package exchange

import (
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/coalesce"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/health"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/upstream"
	"github.com/loopguard/loopguard/plugin/internal/host"
)

// A try runs on a worker, which leaves its query free to move or to take a copy's answer. That is a second stack,
// so among this many waiting queries, further ones wait inside their tries, as in stock CoreDNS.
const (
	crowd = 128
	// With fallback_when_down they have more to lose. This is the usual max_concurrent.
	crowdToRescue = 1000
)

// try is a query's turn at one server.
type try struct {
	to            *upstream.Upstream
	spare, tcp    bool
	repeats       *try // nil unless this is a resend
	newConnection bool
	afterTimeout  bool // of the query's last try, at the same server
	began         time.Time
	fate          *coalesce.Try // own, or the copy's that it rides on

	// Only the exchange uses these.
	result                     *reply.Result
	patience                   time.Duration
	doubted, failsOver, inline bool

	own       coalesce.Try
	forward   *Forward
	rescued   atomic.Bool
	client    host.Client
	request   *dns.Msg
	connectBy time.Time
}

var spareTries = sync.Pool{New: func() any { return new(try) }}

func (t *try) rides() bool { return t.fate != &t.own }

// isTurn reports whether forward would make this try too.
func (t *try) isTurn() bool { return t.repeats == nil }

func (t *try) query() health.Query {
	return health.Query{Name: t.request.Question[0].Name, TCP: t.tcp, Sent: t.began}
}

// start begins the try that is due, unless that has to wait for a slot. It leaves an inline one for the caller to run.
func (e *exchange) start(t *try) bool {
	w := e.walkOf(t)
	if t.fate = e.query.Send(&t.own, t.to.Key.Upstream, e.now, !t.isTurn()); t.fate == nil {
		return false
	}
	if t.began, e.due, e.open = e.now, nil, append(e.open, t); t.isTurn() {
		last := w.last
		t.afterTimeout, w.last = last != nil && last.to == t.to && !last.rides() && last.result != nil && errors.Is(last.result.Err, os.ErrDeadlineExceeded), t
	}
	if t.rides() {
		return true
	}
	t.forward, t.tcp, t.client = e.Forward, e.tcp, host.ClientOf(e.ctx, e.w)
	// forward leaves time for a second handshake, if it may make one.
	if t.connectBy = w.deadline; w.maxErrors > 1 && w.deadline.Sub(e.now) > lastTryBefore/2 {
		t.connectBy = e.now.Add(lastTryBefore / 2)
	}
	limit := crowd
	if e.options.FallbackWhenDown {
		limit = crowdToRescue
	}
	if t.inline = e.query.Crowd >= limit && len(e.open) == 1 && !e.isOut(t.to) && e.stale.Get(e.r, e.now) == nil; t.inline {
		t.request = e.r
	} else {
		t.request = e.r.Copy() // forward changes its ID for a while
		e.workers.Go(t)
	}
	return true
}

// Run sends the query and waits.
func (t *try) Run() { t.finish(t.to.Try(&t.client, t.request, t.connectBy, t.newConnection)) }

// finish tells health first, so that a query which has failed sees the doubt that it has raised.
func (t *try) finish(result *reply.Result) {
	now := time.Now()
	result.Fallback = t.to.IsFallback
	defer t.forward.group.End(&t.own, result, now.Sub(t.began))
	defer host.Recover(func() {})
	ended := health.Try{Query: t.query(), Result: result, Resend: !t.isTurn(), Echoed: t.own.Echoed(), Rescued: t.rescued.Load()}
	if ended.MadeGood = result.Answered() && t.makesGood(now); t.afterTimeout {
		ended.RetryOf = t.began.Add(-t.forward.options.ReadTimeout)
	}
	t.to.Tried(now, ended)
	if result.Answered() { // also if its query has ended: the newest response wins
		t.forward.stale.Put(t.request, result.Msg, t.began, !slices.Contains(t.forward.options.Failover, result.Msg.Rcode))
	}
}

// makesGood reports whether the try's answer shows that its server has lost the try before, which was not merely a slow name.
func (t *try) makesGood(now time.Time) bool {
	first := t.repeats
	if first == nil {
		return t.afterTimeout && now.Sub(t.began) <= t.to.Late()
	}
	ended, _ := first.own.Result()
	if first.to != t.to || ended != nil || now.Sub(first.began) > t.forward.options.ReadTimeout*3/4 { // a slow name's own answer needs time to come
		return false
	}
	first.rescued.Store(true)
	return true
}
