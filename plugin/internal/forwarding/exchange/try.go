package exchange

import (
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
	to         *upstream.Upstream
	spare, tcp bool
	began      time.Time
	fate       *coalesce.Try // own, or the copy's that it rides on

	// Only the exchange uses these.
	result                     *reply.Result
	patience                   time.Duration
	doubted, failsOver, inline bool

	own       coalesce.Try
	group     *coalesce.Group
	client    host.Client
	request   *dns.Msg
	connectBy time.Time
}

func (t *try) rides() bool { return t.fate != &t.own }

func (t *try) query() health.Query {
	return health.Query{Name: t.request.Question[0].Name, TCP: t.tcp, Sent: t.began}
}

// start begins the try that is due, unless that has to wait for a slot. It leaves an inline one for the caller to run.
func (e *exchange) start(t *try) bool {
	w := e.walkOf(t)
	if t.fate = e.query.Send(&t.own, t.to.Key.Upstream, e.now); t.fate == nil {
		return false
	}
	t.began, w.last, e.due, e.open = e.now, t, nil, append(e.open, t)
	if t.rides() {
		return true
	}
	t.group, t.tcp, t.client = e.group, e.tcp, host.ClientOf(e.ctx, e.w)
	// forward leaves time for a second handshake, if it may make one.
	if t.connectBy = w.deadline; w.maxErrors > 1 && w.deadline.Sub(e.now) > lastTryBefore/2 {
		t.connectBy = e.now.Add(lastTryBefore / 2)
	}
	limit := crowd
	if e.options.FallbackWhenDown {
		limit = crowdToRescue
	}
	if t.inline = e.query.Crowd >= limit && len(e.open) == 1 && !e.isOut(t.to); t.inline {
		t.request = e.r
	} else {
		t.request = e.r.Copy() // forward changes its ID for a while
		e.workers.Go(t)
	}
	return true
}

// Run sends the query and waits.
func (t *try) Run() { t.finish(t.to.Try(&t.client, t.request, t.connectBy)) }

// finish tells health first, so that a query which has failed sees the doubt that it has raised.
func (t *try) finish(result *reply.Result) {
	now := time.Now()
	result.Fallback = t.to.IsFallback
	t.to.Tried(now, t.query(), result, t.own.Echoed())
	t.group.End(&t.own, result, now.Sub(t.began))
}
