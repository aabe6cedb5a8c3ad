package test

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func TestHotNameSharesOneAnswer(t *testing.T) {
	t.Parallel()
	s, relay := healthy(t, "")
	relay.Set(h.After(time.Second, h.AnswerAs(h.Primary)))
	hot := h.Unique("example.org")
	require.Equal(t, tally{h.Primary: 300}, h.Tally(300, 2*time.Millisecond, func() h.Who {
		return h.Identify(h.Exchange(s.Addr, h.Query(hot, dns.TypeA), 5*time.Second))
	}))
	require.Less(t, len(relay.Seen(h.FromClient)), 60)
	require.Greater(t, s.Metric("queries_total", "action=shared"), 200.0)
	require.Empty(t, s.Lines("plugin/loopguard"))
}

func TestCoalesceOff(t *testing.T) {
	t.Parallel()
	for name, c := range map[string][2]string{"option": {"loopguard { coalesce off }", ""}, "variable": {"loop", "off"}} {
		s, slow := h.NewServer(t), h.NewMock(t, h.After(time.Second, h.AnswerAs(h.Primary)))
		s.Env = []string{"LOOPGUARD_COALESCE=" + c[1]}
		withoutResends(s).Serve("%s\nforward . %s {\nread_timeout 30s\n}", c[0], slow.Addr)
		require.Equal(t, tally{h.Primary: 50}, h.Tally(50, 2*time.Millisecond, askName(s, h.Unique("example.org"), h.Patience)), name)
		require.Len(t, slow.Seen(h.FromClient), 50, name)
		require.EqualValues(t, 0, s.Metric("queries_total", "action=shared"), name)
	}
}

func TestCopiesDoNotWaitForALostPacket(t *testing.T) {
	t.Parallel()
	s, relay := h.NewServer(t), h.NewMock(t, h.Drop)
	s.Serve("loopguard\nforward . %s {\nread_timeout 30s\n}", relay.Addr)
	var lost atomic.Int32
	relay.Set(h.If(func(q dns.Question) bool { return h.FromClient(q) && lost.Add(1) <= 2 }, h.Drop, h.AnswerAs(h.Primary)))
	hot := h.Unique("example.org")
	require.Equal(t, tally{h.Primary: 20}, h.Tally(20, 10*time.Millisecond, func() h.Who {
		return h.Identify(h.Exchange(s.Addr, h.Query(hot, dns.TypeA), 3*time.Second))
	}))
}

// echoing answers with records that spell out all that was asked, and too many of them for 512 bytes.
func echoing(r *dns.Msg, network string) *dns.Msg {
	m := new(dns.Msg).SetReply(r)
	asked, size := fmt.Sprint("cd=", r.CheckingDisabled, " rd=", r.RecursionDesired), dns.MinMsgSize
	if opt := r.IsEdns0(); opt != nil {
		asked, size = fmt.Sprint(asked, " do=", opt.Do(), opt.Option), int(opt.UDPSize())
		m.Extra = []dns.RR{opt}
	}
	for i := range 12 {
		m.Answer = append(m.Answer, &dns.TXT{
			Hdr: dns.RR_Header{Name: r.Question[0].Name, Rrtype: dns.TypeTXT, Class: dns.ClassINET, Ttl: 30},
			Txt: []string{asked, strings.Repeat(fmt.Sprint(i%10), 40)},
		})
	}
	if network == "udp" {
		m.Truncate(size)
	}
	return m
}

func TestSharedAnswersEqualStockAnswers(t *testing.T) {
	t.Parallel()
	slow := h.NewMock(t, h.After(700*time.Millisecond, echoing))
	ours, stock := h.NewServer(t), h.NewServer(t)
	stock.Binary = h.Stock(t)
	ours.Serve("loopguard\nforward . %s", slow.Addr)
	stock.Serve("forward . %s", slow.Addr)

	withOption := func(option dns.EDNS0) func(*dns.Msg) {
		return func(m *dns.Msg) { m.SetEdns0(4096, false).IsEdns0().Option = []dns.EDNS0{option} }
	}
	subnet := func(first byte) dns.EDNS0 {
		return &dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 8, Address: net.IPv4(first, 0, 0, 0)}
	}
	var clients sync.WaitGroup
	for _, shape := range []func(*dns.Msg){
		func(*dns.Msg) {},
		func(m *dns.Msg) { m.CheckingDisabled = true },
		func(m *dns.Msg) { m.RecursionDesired = false },
		func(m *dns.Msg) { m.SetEdns0(700, false) },
		func(m *dns.Msg) { m.SetEdns0(4096, false) },
		func(m *dns.Msg) { m.SetEdns0(4096, true) },
		withOption(subnet(10)), withOption(subnet(11)),
		withOption(&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0102030405060708"}),
	} {
		for _, network := range []string{"udp", "tcp"} {
			for _, name := range []string{"hot.example.org", "HOT.example.ORG", "hOt.eXample.org"} {
				query := h.Query(name, dns.TypeTXT)
				shape(query)
				stockQuery, want := query.Copy(), make(chan string, 1)
				ask := func(query *dns.Msg, addr string) string {
					response, _, err := (&dns.Client{Net: network, Timeout: 10 * time.Second}).Exchange(query, addr)
					assert.NoError(t, err)
					return response.String()
				}
				clients.Go(func() { want <- ask(stockQuery, stock.Addr) })
				clients.Go(func() { got := ask(query, ours.Addr); assert.Equal(t, <-want, got) })
			}
		}
	}
	clients.Wait()
	require.Positive(t, ours.Metric("queries_total", "action=shared"))
}

func TestReplayedAndForgedProbesDoNothing(t *testing.T) {
	t.Parallel()
	s, relay := healthy(t, "")
	sent := relay.Seen(isProbe)[0].Name
	replay := func(name string) {
		require.NotNil(t, h.Exchange(s.Addr, h.Query(name, dns.TypeA), h.ClientTimeout))
	}
	time.Sleep(time.Second) // answered by now, and still pending
	replay(sent)
	s.AwaitMetric(1, "probes_total", "to="+relay.Addr, "result=answered")

	const rounds = 200
	for i := range rounds {
		replay(sent)
		replay(fmt.Sprintf("%s%03x%s", sent[:35], i, sent[38:])) // as if it had been round a loop
		replay(fmt.Sprintf("lg%032x%s", i, sent[34:]))
	}
	require.Less(t, len(relay.Seen(isProbe)), rounds+20)
	require.Equal(t, h.Primary, h.Ask(s.Addr, "example.org"))
	require.Empty(t, s.Lines("plugin/loopguard"))
}
