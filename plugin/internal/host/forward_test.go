package host

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/plugin/metrics/vars"
	"github.com/miekg/dns"
	"github.com/opentracing/opentracing-go"
	"github.com/opentracing/opentracing-go/mocktracer"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
	h "github.com/loopguard/loopguard/test/harness"
)

// options takes lines as in a Corefile.
func options(lines string) (all []corefile.Option) {
	for line := range strings.Lines(lines) {
		words := strings.Fields(line)
		all = append(all, corefile.Option{Name: words[0], Args: words[1:]})
	}
	return all
}

func start(t *testing.T, lines string, to ...string) *Forward {
	config := ForwardConfig{HasNext: true}
	for _, addr := range to {
		config.To = append(config.To, Upstream{addr, options(lines)})
	}
	f, err := StartForward(config)
	require.NoError(t, err)
	t.Cleanup(f.Stop)
	return f
}

// attempt allows a number of tries.
type attempt struct {
	allowed int
	tries   []string
	done    chan reply.Result
}

func (a *attempt) MaySend(upstream string) bool {
	if a.tries = append(a.tries, upstream); a.allowed < 0 {
		panic("on purpose")
	}
	return len(a.tries) <= a.allowed
}

func (a *attempt) Finish(result reply.Result) { a.done <- result }

var udpClient = &capture{local: &net.UDPAddr{}, remote: &net.UDPAddr{}}

func send(ctx context.Context, f *Forward, allowed int) (reply.Result, []string) {
	a := &attempt{allowed: allowed, done: make(chan reply.Result)}
	f.Start(ctx, udpClient, h.Query(h.Unique("example.org"), dns.TypeA), a)
	return <-a.done, a.tries
}

func TestForwardJoinsUpstreams(t *testing.T) {
	var to []string
	for range 20 {
		to = append(to, h.NewMock(t, h.Rcode(dns.RcodeServerFailure)).Addr)
	}
	_, tries := send(t.Context(), start(t, "policy sequential\nfailover SERVFAIL", to...), 100)
	require.Equal(t, to, tries)
}

func TestNextIsReported(t *testing.T) {
	f := start(t, "next NXDOMAIN", h.NewMock(t, h.Rcode(dns.RcodeNameError)).Addr)
	result, tries := send(t.Context(), f, 1)
	require.Equal(t, reply.Result{PassOn: true, Upstream: tries[0]}, result)
}

func TestEachTryIsAnnounced(t *testing.T) {
	silent, good := h.NewMock(t, h.Drop), h.NewMock(t, h.AnswerAs(h.Primary))
	f := start(t, "policy sequential\nread_timeout 300ms\nmax_fails 0", silent.Addr, good.Addr)
	result, tries := send(t.Context(), f, 1)
	require.Equal(t, []string{silent.Addr, good.Addr}, tries[:2])
	require.ErrorIs(t, result.Err, os.ErrDeadlineExceeded)
	require.Equal(t, silent.Addr, result.Upstream)
	require.Empty(t, good.Seen(h.FromClient), "a try that is denied is not sent")

	tracer := mocktracer.New()
	ctx, leave := context.WithCancel(opentracing.ContextWithSpan(metadata.ContextWithMetadata(t.Context()), tracer.StartSpan("request")))
	leave()
	result, _ = send(ctx, f, 2)
	require.Equal(t, h.Primary, h.Identify(result.Msg), "the attempt outlives its client")
	require.Equal(t, good.Addr, tracer.FinishedSpans()[1].Tag("peer.address"), "a real tracer still hears of it")
	require.Empty(t, metadata.Labels(ctx), "only the request's goroutine writes its metadata")
	_, _ = Deliver(ctx, &capture{}, result)
	require.Equal(t, good.Addr, metadata.ValueFunc(ctx, "forward/upstream")())
}

func TestPatienceIsForwards(t *testing.T) {
	for _, c := range []struct {
		options   string
		upstreams int
		timeout   time.Duration
	}{
		{"", 1, 2 * time.Second}, {"", 2, 2 * time.Second},
		{"read_timeout 100ms", 3, 100 * time.Millisecond}, {"read_timeout 100ms\nmax_connect_attempts 1", 2, 100 * time.Millisecond},
		{"read_timeout 1400ms\nmax_connect_attempts 0", 1, 1400 * time.Millisecond},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			var to []string
			for range c.upstreams {
				to = append(to, h.NewMock(t, h.Drop).Addr)
			}
			f := start(t, "max_fails 0\n"+c.options, to...)
			_, tries := send(t.Context(), f, 100)
			require.Equal(t, time.Duration(len(tries))*c.timeout, f.Patience())
		})
	}
}

func TestAskPicksTheTransport(t *testing.T) {
	f := start(t, "", h.NewMock(t, func(r *dns.Msg, network string) *dns.Msg {
		return h.AnswerAs(map[string]h.Who{"udp": h.Primary, "tcp": h.Second}[network])(r, network)
	}).Addr)
	for tcp, want := range map[bool]h.Who{false: h.Primary, true: h.Second} {
		response, err := f.Ask(t.Context(), h.Query("a", dns.TypeA), tcp)
		require.NoError(t, err)
		require.Equal(t, want, h.Identify(response))
	}
}

func TestRejectIsForwardsOwn(t *testing.T) {
	slow := h.NewMock(t, h.Drop)
	f := start(t, "max_concurrent 1", slow.Addr)
	go send(t.Context(), f, 1)
	h.Eventually(t, "the first query", func() bool { return len(slow.Seen(h.FromClient)) > 0 })
	stock, _ := send(t.Context(), f, 1)

	require.Equal(t, fmt.Sprint(stock), fmt.Sprint(Reject(1)))
	const name = "coredns_forward_max_concurrent_rejects_total"
	require.EqualValues(t, 2, testutil.ToFloat64(rejects()))
	count, err := testutil.GatherAndCount(prometheus.DefaultGatherer, name)
	require.NoError(t, err)
	require.Equal(t, 1, count)
}

func TestPanicIsCounted(t *testing.T) {
	before := testutil.ToFloat64(vars.Panic)
	f := start(t, "", h.NewMock(t, h.AnswerAs(h.Primary)).Addr)
	var logged strings.Builder
	log.SetOutput(&logged)
	result, _ := send(t.Context(), f, -1)
	log.SetOutput(os.Stderr)
	require.Equal(t, dns.RcodeServerFailure, result.Rcode)
	require.Equal(t, before+1, testutil.ToFloat64(vars.Panic))
	require.Regexp(t, `ERROR.*Recovered from panic: on purpose.* code=panic stack=`, logged.String())

	result, _ = send(t.Context(), f, 1)
	require.True(t, result.Answered())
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
