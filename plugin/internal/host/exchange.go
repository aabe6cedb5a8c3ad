package host

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"runtime/debug"

	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/plugin/metrics/vars"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/miekg/dns"
	"github.com/opentracing/opentracing-go"
	"github.com/opentracing/opentracing-go/ext"

	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

// exchange is one query's way through a forward. It shares nothing with the client's request, which it may outlive.
type exchange struct {
	capture
	worker
	forward    *Forward
	values     context.Context
	request    dns.Msg
	attempt    reply.Attempt
	upstream   string
	passedOver []string

	span, child span
	tracer      tracer
}

// detached has a request's values, but does not end with it: other clients may be waiting for the answer.
type detached struct {
	context.Context
	values context.Context
}

func (d *detached) Value(key any) any { return d.values.Value(key) }

// Start forwards a copy of a query on another goroutine, and reports to attempt.
func (f *Forward) Start(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, attempt reply.Attempt) {
	if labels := metadata.ValueFuncs(ctx); labels != nil {
		ctx = metadata.ContextWithMetadata(ctx) // forward writes to that map, and dnstap reads it
		maps.Copy(metadata.ValueFuncs(ctx), labels)
	}
	e := idleExchange()
	e.forward, e.values, e.attempt, e.local, e.remote = f, ctx, attempt, w.LocalAddr(), w.RemoteAddr()
	r.CopyTo(&e.request) // forward changes its ID for a while
	e.start <- struct{}{}
}

func (e *exchange) run() {
	defer Recover(func() {
		e.attempt.Finish(reply.Result{Rcode: dns.RcodeServerFailure, Err: errors.New("forward panicked")})
	})
	e.span = span{untraced, e}
	if parent := opentracing.SpanFromContext(e.values); parent != nil {
		e.span.Span = parent.Tracer().StartSpan("forward", opentracing.ChildOf(parent.Context()))
		defer e.span.Finish()
	}
	e.tracer = tracer{e.span.Span.Tracer(), e}

	rcode, err := e.forward.plugin.ServeDNS(opentracing.ContextWithSpan(&detached{e.life, e.values}, &e.span), e, &e.request)
	result := reply.Result{Msg: e.msg, Rcode: rcode, Err: err, Upstream: e.upstream, PassedOver: e.passedOver}
	if errors.Is(err, errPassedOn) {
		result.Err, result.PassOn = nil, true
	} else if err != nil && e.life.Err() != nil {
		// It was stopped after a try that had timed out. Corefiles match that ending, in the errors plugin's consolidate.
		result.Err = fmt.Errorf("query->%s: %w", e.upstream, os.ErrDeadlineExceeded)
	}
	e.attempt.Finish(result)
}

// Ask forwards a query of our own, and returns the response or an error.
func (f *Forward) Ask(ctx context.Context, r *dns.Msg, tcp bool) (*dns.Msg, error) {
	// forward picks UDP or TCP by the kind of its client's address: TestAskPicksTheTransport.
	var client net.Addr = &net.UDPAddr{IP: net.IPv6loopback}
	if tcp {
		client = &net.TCPAddr{IP: net.IPv6loopback}
	}
	w := &capture{local: client, remote: client}
	defer Recover(func() {})
	_, err := f.plugin.ServeDNS(ctx, w, r)
	return w.msg, err
}

// Deliver gives a result to the client, as forward would have. Only the request's own goroutine may call it.
func Deliver(ctx context.Context, w dns.ResponseWriter, result reply.Result) (int, error) {
	if result.Upstream != "" && metadata.ValueFuncs(ctx) != nil {
		upstream := result.Upstream
		metadata.SetValueFunc(ctx, "forward/upstream", func() string { return upstream })
	}
	if result.Msg == nil {
		return result.Rcode, result.Err
	}
	return reply.Write(w, result.Msg)
}

// Recover does for a goroutine of ours what CoreDNS does for a request's: it logs a panic
// and counts it in coredns_panics_total. Then it calls recovered. It must be deferred.
func Recover(recovered func()) {
	if cause := recover(); cause != nil {
		clog.NewWithPlugin(pluginName).Error(logline.New(logline.Panic,
			fmt.Sprintf("Recovered from panic: %v. This is a bug: please report it with this line.", cause), "stack", string(debug.Stack())).String())
		vars.Panic.Inc()
		recovered()
	}
}

var untraced = opentracing.NoopTracer{}.StartSpan("")

// span hears of each try. forward names the upstream to the query's tracer just before it sends, and
// sends nothing once its context has ended: TestEachTryIsAnnounced. Its metadata cannot be read while it runs.
type span struct {
	opentracing.Span
	exchange *exchange
}

func (s *span) Tracer() opentracing.Tracer { return &s.exchange.tracer }

func (s *span) SetTag(key string, value any) opentracing.Span {
	if upstream, ok := value.(string); ok && key == string(ext.PeerAddress) {
		s.exchange.try(upstream)
	}
	s.Span.SetTag(key, value)
	return s
}

func (e *exchange) try(upstream string) {
	if !e.attempt.MaySend(upstream) {
		e.cancel()
		return
	}
	if e.upstream != "" && e.upstream != upstream {
		e.passedOver = append(e.passedOver, e.upstream)
	}
	e.upstream = upstream
}

type tracer struct {
	opentracing.Tracer
	exchange *exchange
}

func (t *tracer) StartSpan(name string, options ...opentracing.StartSpanOption) opentracing.Span {
	t.exchange.child = span{t.Tracer.StartSpan(name, options...), t.exchange} // forward has one at a time
	return &t.exchange.child
}

// capture is a dns.ResponseWriter that keeps the response. It has no connection.
type capture struct {
	local, remote net.Addr
	msg           *dns.Msg
}

func (c *capture) WriteMsg(m *dns.Msg) error {
	c.msg = m
	return nil
}

func (c *capture) Write(wire []byte) (int, error) {
	c.msg = new(dns.Msg)
	return len(wire), c.msg.Unpack(wire)
}

func (c *capture) LocalAddr() net.Addr  { return c.local }
func (c *capture) RemoteAddr() net.Addr { return c.remote }
func (*capture) Close() error           { return nil }
func (*capture) TsigStatus() error      { return nil }
func (*capture) TsigTimersOnly(bool)    {}
func (*capture) Hijack()                {}
