package test

import (
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func TestLostQueriesAreRescuedAndReported(t *testing.T) {
	t.Parallel()
	var asked atomic.Int32
	lossy := h.NewMock(t, h.If(func(q dns.Question) bool { return h.FromClient(q) && asked.Add(1)%10 == 0 }, h.Drop, h.AnswerAs(h.Primary)))
	s := h.NewServer(t).Serve("loop\nforward . %s {\nmax_connect_attempts 1\n}", lossy.Addr) // so only a resend can save them
	stop := h.Stream(20*time.Millisecond, func() h.Who { return askPatiently(s) })
	require.Regexp(t, `to=`+lossy.Addr+` role=upstream file=Corefile line=5 zone=. loss=\d+%`, s.AwaitLine("code=upstream-lossy"))
	require.EqualValues(t, 1, s.Metric("upstream_lossy", "zone=.", "to="+lossy.Addr))
	got := stop()
	require.Less(t, got[h.ServFail], got[h.Primary]/30)
	require.Positive(t, s.Metric("queries_total", "action=resent"))
	require.Len(t, s.Lines("plugin/loopguard"), 1)
}

func TestResendOff(t *testing.T) {
	t.Parallel()
	s, slow := h.NewServer(t), h.NewMock(t, forClients(h.After(1200*time.Millisecond, h.AnswerAs(h.Primary))))
	withoutResends(s).Serve("loop\nforward . %s {\nread_timeout 30s\n}", slow.Addr)
	require.Equal(t, h.Primary, askPatiently(s))
	require.Len(t, slow.Seen(h.FromClient), 1)
}

// nat passes TCP connections on to addr. After forget, those made so far stay open and carry nothing.
func nat(t *testing.T, addr string) (at string, forget func()) {
	var era atomic.Int32
	return proxying(t, addr, 0, func(client, server net.Conn) {
		born := era.Load()
		go func() { _, _ = io.Copy(client, server) }()
		for buffer := make([]byte, 4096); ; {
			n, err := client.Read(buffer)
			if err != nil {
				return
			} else if era.Load() == born {
				_, _ = server.Write(buffer[:n])
			}
		}
	}), func() { era.Add(1) }
}

func TestConnectionsThatANATHasForgotten(t *testing.T) {
	overEach(t, []string{"tcp", "tls", "https"}, func(t *testing.T, s *h.Server, transport string) {
		f := newFarm(t, transport, forClients(h.After(100*time.Millisecond, h.AnswerAs(h.Primary))))
		scheme, addr, _ := strings.Cut(f.to[0], "://")
		addr, forget := nat(t, addr)
		f.to[0] = scheme + "://" + addr
		f.serve(s, "max_fails 0\nmax_connect_attempts 1\nexpire 1m\nread_timeout 4s", "")
		if !s.IsStock() {
			s.AwaitMetric(1, "probes_total", "result=answered")
		}
		require.Equal(t, tally{h.Primary: 8}, h.Tally(8, 0, func() h.Who { return askPatiently(s) }), "which fills the pool")
		f.mocks[0].Set(h.AnswerAs(h.Primary))
		for range 100 { // so that the handshakes are no longer among its recent delays
			askPatiently(s)
		}
		forget()
		require.Equal(t, map[bool]h.Who{true: h.ServFail, false: h.Primary}[s.IsStock()], askPatiently(s))
	})
}

func TestExpiredAnswersStayInTheirViewThroughAReload(t *testing.T) {
	t.Parallel()
	s, up, name := h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Primary)), h.Unique("example.org")
	s.Env = []string{"LOOPGUARD_SERVE_STALE=1h"}
	corefile := s.Block(".", "view tcp {\nexpr proto() == 'tcp'\n}\nloop\nforward . %s", up.Addr) + s.Block(".", "loop\nforward . %s", up.Addr)
	s.Start(corefile)
	require.Equal(t, h.Primary, askName(s, name, slack)())
	up.Set(h.Rcode(dns.RcodeServerFailure))
	require.True(t, s.Reload(corefile))

	require.Equal(t, h.Primary, askName(s, name, slack)())
	response, _, _ := (&dns.Client{Net: "tcp", Timeout: slack}).Exchange(h.Query(name, dns.TypeA), s.Addr)
	require.Equal(t, h.ServFail, h.Identify(response))
	require.EqualValues(t, 1, s.Metric("queries_total", "action=stale"))
}
