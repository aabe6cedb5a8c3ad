package guard

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

const hot = "host.example.org."

// timed returns who answers a name, and when.
func (s *site) timed(name string) string {
	began := time.Now()
	who := s.ask(name)
	return fmt.Sprint(who, " ", time.Since(began).Round(10*ms))
}

func TestLastAnswerOutlivesItsUpstream(t *testing.T) {
	for reason, broken := range faults {
		simulate(t, reason, func(t *testing.T) {
			s := newSite(t, remembering+toPrimary)
			s.ask(hot)
			s.servers[primary].set(broken)
			require.Equal(t, map[bool]string{true: "primary 1.3s", false: "primary 0s"}[reason == "timeout"], s.timed(hot))
			time.Sleep(time.Hour)
			require.Equal(t, map[bool]string{true: "primary 50ms", false: "primary 0s"}[reason == "timeout"], s.timed(hot))
			require.Equal(t, []string{primary + " " + reason}, s.story()[:1], "the fault is not hidden")
			require.EqualValues(t, 2, s.metric("queries_total", "stale"))
			require.NotEqual(t, h.Primary, s.ask("host.other.example"))
			time.Sleep(30 * sec)
			require.NotEqual(t, h.Primary, s.ask(hot), "an hour past its TTL")
		})
	}
}

func TestFreshAnswerComesFirst(t *testing.T) {
	for name, c := range map[string]struct {
		body     string
		upstream h.Policy
		want     string
	}{
		"a slow answer":      {remembering + toPrimary, h.If(h.FromClient, h.After(1700*ms, h.AnswerAs(h.Private)), works), "private 1.7s"},
		"but not for ever":   {remembering + toPrimary, h.If(h.FromClient, h.Drop, works), "primary 1.8s"},
		"a denial":           {remembering + toPrimary, denies, "NXDOMAIN 0s"},
		"a standby's":        {remembering + sequential, h.Drop, "second 2.01s"},
		"the fallback's":     {"loopguard {\nserve_stale 1h\nfallback_when_down\nfallback " + fallback + "\n}\n" + toPrimary, h.Drop, "fallback 1.31s"},
		"the next forward's": {remembering + toPrimary + " {\nnext SERVFAIL\n}\nforward . " + second, h.After(400*ms, servfail), "second 410ms"},
	} {
		simulate(t, name, func(t *testing.T) {
			s := newSite(t, c.body)
			s.ask(hot)
			s.servers[primary].set(c.upstream)
			require.Equal(t, c.want, s.timed(hot))
			s.clients(10*sec, 100*ms, "a")
			require.Contains(t, c.want, s.ask(hot), "and once the upstream is known to be down")
		})
	}
}

func TestNewestResponseWins(t *testing.T) {
	truncated := func(r *dns.Msg, _ string) *dns.Msg {
		m := new(dns.Msg).SetReply(r)
		m.Truncated = true
		return m
	}
	other := h.AnswerAs(h.Private)
	for name, c := range map[string]struct {
		first, then h.Policy
		want        h.Who
	}{
		"an answer after a denial":    {denies, works, h.Primary},
		"a denial after an answer":    {works, denies, h.NXDomain},
		"no data after an answer":     {works, h.Rcode(dns.RcodeSuccess), "NOERROR"},
		"an answer that has grown":    {works, truncated, h.ServFail},
		"one that came too late":      {works, h.If(h.FromClient, h.After(1900*ms, other), works), h.Private},
		"a failure is not the newest": {works, refuses, h.Primary},
	} {
		simulate(t, name, func(t *testing.T) {
			s := newSite(t, remembering+toPrimary, c.first)
			for _, policy := range []h.Policy{c.then, servfail} {
				s.ask(hot)
				time.Sleep(time.Minute)
				s.servers[primary].set(policy)
			}
			require.Equal(t, c.want, s.ask(hot))
		})
	}
	simulate(t, "an older one that is overtaken", func(t *testing.T) {
		s := newSite(t, "loopguard {\nserve_stale 1h\nresend off\ncoalesce off\n}\n"+toPrimary, h.After(sec, works))
		go s.ask(hot)
		time.Sleep(ms)
		s.servers[primary].set(other)
		s.ask(hot)
		time.Sleep(time.Minute)
		s.servers[primary].set(servfail)
		require.Equal(t, h.Private, s.ask(hot))
	})
}

func TestExpiredAnswerIsOnlyForTheSameQuestion(t *testing.T) {
	with := func(option dns.EDNS0) func(*dns.Msg) {
		return func(m *dns.Msg) { m.SetEdns0(1232, false).IsEdns0().Option = []dns.EDNS0{option} }
	}
	named := func(name string) func(*dns.Msg) { return func(m *dns.Msg) { m.Question[0].Name = name } }
	same, subnet := func(*dns.Msg) {}, with(&dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 8, Address: net.IPv4(10, 0, 0, 0)})
	for name, c := range map[string]struct {
		first, then func(*dns.Msg)
		stale       bool
	}{
		"another letter case":  {same, named("HOST.example.org."), true},
		"a cookie":             {same, with(&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0102030405060708"}), true},
		"another type":         {same, func(m *dns.Msg) { m.Question[0].Qtype = dns.TypeAAAA }, false},
		"DO":                   {same, func(m *dns.Msg) { m.SetEdns0(1232, true) }, false},
		"CD":                   {func(m *dns.Msg) { m.CheckingDisabled = true }, same, false},
		"to a subnet":          {same, subnet, false},
		"from a subnet":        {subnet, same, false},
		"the same subnet":      {subnet, subnet, false},
		"an update":            {same, func(m *dns.Msg) { m.Opcode = dns.OpcodeUpdate }, false},
		"the usual domain":     {named("host.cluster.local."), named("host.cluster.local."), false},
		"the cluster's domain": {named("host.k8s.example."), named("host.k8s.example."), false},
		"a reverse name":       {named("1.2.0.192.in-addr.arpa."), named("1.2.0.192.in-addr.arpa."), true},
	} {
		simulate(t, name, func(t *testing.T) {
			s := newSite(t, "kubernetes k8s.example in-addr.arpa {\nfallthrough\n}\n"+remembering+toPrimary)
			var query, response *dns.Msg
			for _, shape := range []func(*dns.Msg){c.first, c.then} {
				query = h.Query(hot, dns.TypeA)
				shape(query)
				response, _ = serve(t.Context(), s.handler, query, &test.ResponseWriter{})
				s.servers[primary].set(servfail)
			}
			require.Equal(t, c.stale, response.Rcode == dns.RcodeSuccess)
			if c.stale {
				require.Equal(t, []any{query.Id, query.Question, query.Question[0].Name, uint32(5)},
					[]any{response.Id, response.Question, response.Answer[0].Header().Name, response.Answer[0].Header().Ttl})
			}
			if c.stale && query.IsEdns0() != nil {
				require.Equal(t, []dns.EDNS0{&dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeStaleAnswer}}, response.IsEdns0().Option)
			}
		})
	}
}

func TestExpiredAnswersAndReloads(t *testing.T) {
	for name, c := range map[string]struct {
		loads []string
		want  h.Who
	}{
		"other options":    {[]string{remembering + "forward lan " + second + "\n" + toPrimary + " {\nmax_fails 3\n}"}, h.Primary},
		"another forward":  {[]string{remembering + "forward example.org " + primary}, h.ServFail},
		"another upstream": {[]string{remembering + "forward . " + second}, h.ServFail},
		"off for a while":  {[]string{plain + toPrimary, remembering + toPrimary}, h.ServFail},
	} {
		simulate(t, name, func(t *testing.T) {
			s := newSite(t, remembering+toPrimary, nil, servfail)
			s.ask(hot)
			s.servers[primary].set(servfail)
			for _, body := range c.loads {
				s.load(body)
			}
			require.Equal(t, c.want, s.ask(hot))
		})
	}
}

func TestExpiredAnswersAmidAFlood(t *testing.T) {
	for _, limit := range []int{50, 0} {
		simulate(t, fmt.Sprint(limit), func(t *testing.T) {
			s := newSite(t, remembering+toPrimary+fmt.Sprintf(" {\nmax_concurrent %d\n}", limit), byZone("example.org.", works, denies))
			s.ask(hot)
			s.clients(6*sec, ms, "made.up.example") // which overflows the store
			s.servers[primary].set(h.Drop)
			go h.Tally(2000, 4*ms, func() h.Who { return s.ask(h.Unique("a")) })
			time.Sleep(5 * sec)
			require.Contains(t, []string{"primary 0s", "primary 50ms"}, s.timed(hot))
		})
	}
}
