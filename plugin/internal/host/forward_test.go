package host

import (
	"context"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/plugin/metrics/vars"
	"github.com/miekg/dns"
	"github.com/opentracing/opentracing-go"
	"github.com/opentracing/opentracing-go/mocktracer"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
	h "github.com/loopguard/loopguard/test/harness"
)

// start takes options as in a Corefile.
func start(t *testing.T, lines, to string) *Forward {
	config := ForwardConfig{Target: corefile.ParseTarget(to, corefile.Position{}), ProbeTimeout: time.Second}
	for line := range strings.Lines(lines) {
		words := strings.Fields(line)
		config.Directive.Options = append(config.Directive.Options, corefile.Option{Name: words[0], Args: words[1:]})
	}
	f, err := StartForward(config)
	require.NoError(t, err)
	t.Cleanup(f.Stop)
	return f
}

func query() *dns.Msg { return h.Query(h.Unique("example.org"), dns.TypeA) }

func try(ctx context.Context, f *Forward) *reply.Result {
	return f.Try(new(ClientOf(ctx, ownClient(false))), query(), time.Now().Add(time.Minute), false)
}

func TestTrySendsOnceWhateverTheHealthCheckSays(t *testing.T) {
	silent := h.NewMock(t, h.Drop)
	f := start(t, "read_timeout 50ms\nmax_fails 1\nhealth_check 1ms\nfailfast_all_unhealthy_upstreams", silent.Addr)
	before := testutil.ToFloat64(broken())
	require.ErrorIs(t, f.Check(t.Context(), query(), false).Err, os.ErrDeadlineExceeded)
	require.Error(t, f.Probe(t.Context(), query(), false).Err)
	require.Len(t, silent.Seen(h.Under(".")), 2, "no query of ours starts the health check")

	require.ErrorIs(t, try(t.Context(), f).Err, os.ErrDeadlineExceeded)
	h.Eventually(t, "the health check to fail", f.Unhealthy)
	require.ErrorIs(t, try(t.Context(), f).Err, os.ErrDeadlineExceeded)
	require.Len(t, silent.Seen(h.FromClient), 4)
	require.Equal(t, before, testutil.ToFloat64(broken()), "other upstreams may be healthy")
}

func TestTryOutlivesItsClient(t *testing.T) {
	good, tracer := h.NewMock(t, h.AnswerAs(h.Primary)), mocktracer.New()
	ctx, leave := context.WithCancel(opentracing.ContextWithSpan(metadata.ContextWithMetadata(t.Context()), tracer.StartSpan("request")))
	leave()
	result := try(ctx, start(t, "", good.Addr))
	require.Equal(t, h.Primary, h.Identify(result.Msg))
	require.Equal(t, good.Addr, tracer.FinishedSpans()[0].Tag("peer.address"))
	require.Equal(t, "forward", tracer.FinishedSpans()[1].OperationName)
	require.Empty(t, metadata.Labels(ctx), "only the request's goroutine writes its metadata")
	NoteUpstream(ctx, result.Upstream)
	require.Equal(t, good.Addr, metadata.ValueFunc(ctx, "forward/upstream")())
}

func TestChecksUseTheClientsConnections(t *testing.T) {
	cert := h.NewCert(t, h.Tomorrow(), "127.0.0.1")
	mock := h.NewTLSMock(t, cert, h.AnswerAs(h.Primary))
	f := start(t, "tls "+cert.File, "tls://"+mock.Addr)
	for range 3 {
		require.True(t, try(t.Context(), f).Answered())
		require.True(t, f.Check(t.Context(), query(), false).Answered())
	}
	require.Equal(t, 1, mock.Peers())
	for range 2 {
		require.True(t, f.Probe(t.Context(), query(), false).Answered())
	}
	require.Equal(t, 3, mock.Peers(), "each probe has its own")
}

func TestOwnQueriesPickTheTransport(t *testing.T) {
	mock := h.NewMock(t, func(r *dns.Msg, network string) *dns.Msg {
		return h.AnswerAs(map[string]h.Who{"udp": h.Primary, "tcp": h.Second}[network])(r, network)
	})
	plain, forced := start(t, "", mock.Addr), start(t, "force_tcp", mock.Addr)
	for tcp, want := range map[bool]h.Who{false: h.Primary, true: h.Second} {
		require.Equal(t, want, h.Identify(plain.Check(t.Context(), query(), tcp).Msg))
		require.Equal(t, h.Second, h.Identify(forced.Check(t.Context(), query(), tcp).Msg))
		require.Equal(t, want, h.Identify(forced.Probe(t.Context(), query(), tcp).Msg))
	}
}

func TestCountersAreForwardsOwn(t *testing.T) {
	silent := h.NewMock(t, h.Drop)
	stock, err := build("", silent.Addr, options{}.with("max_concurrent", "1").with("read_timeout", "1m"))
	require.NoError(t, err)
	go func() { _, _ = stock.ServeDNS(t.Context(), ownClient(false), query()) }()
	h.Eventually(t, "the first query", func() bool { return len(silent.Seen(h.FromClient)) > 0 })
	before := testutil.ToFloat64(rejects())
	_, err = stock.ServeDNS(t.Context(), ownClient(false), query())
	require.EqualError(t, Reject(1), err.Error())
	require.Equal(t, before+2, testutil.ToFloat64(rejects()))

	stock, err = build("", h.FreeAddr(t), options{}.with("max_fails", "1"))
	require.NoError(t, err)
	defer func() { _ = stock.OnShutdown() }()
	before = testutil.ToFloat64(broken())
	h.Eventually(t, "forward to count", func() bool {
		_, _ = stock.ServeDNS(t.Context(), ownClient(false), query())
		return testutil.ToFloat64(broken()) > before
	})
}

func TestPanicIsCounted(t *testing.T) {
	before := testutil.ToFloat64(vars.Panic)
	f := start(t, "", h.NewMock(t, h.AnswerAs(h.Primary)).Addr)
	var logged strings.Builder
	log.SetOutput(&logged)
	result := f.Check(t.Context(), &dns.Msg{Question: query().Question, Extra: []dns.RR{(*dns.A)(nil)}}, false)
	log.SetOutput(os.Stderr)
	require.Equal(t, dns.RcodeServerFailure, result.Rcode)
	require.Equal(t, before+1, testutil.ToFloat64(vars.Panic))
	require.Regexp(t, `ERROR.*Recovered from panic: .* code=panic stack=`, logged.String())
	require.True(t, try(t.Context(), f).Answered())
}

func TestPinTakesWhatForwardTakes(t *testing.T) {
	pinned, unusable, err := Pin(corefile.Forward{}, corefile.ParseTarget("192.0.2.1:domain", corefile.Position{}))
	require.NoError(t, err)
	require.Equal(t, []string{"192.0.2.1:53"}, corefile.Specs(pinned))
	require.Empty(t, unusable)

	pinned, unusable, err = Pin(corefile.Forward{}, corefile.ParseTarget("192.0.2.1:99999", corefile.Position{}))
	require.NoError(t, err)
	require.Empty(t, pinned)
	require.Equal(t, []string{"192.0.2.1:99999"}, unusable)
}
