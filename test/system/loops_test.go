//go:build linux && system

package system

import (
	"fmt"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func TestLoopThroughAMiddleBox(t *testing.T) {
	t.Parallel()
	for name, start := range middleBoxes {
		t.Run(name+" at start", func(t *testing.T) {
			isolated(t, func(t *testing.T) {
				upstreams(t)
				start(t, "127.0.0.10")
				s := serverAt(t, "127.0.0.10").Serve("%s", guardedForward(middle))
				require.Equal(t, tally{h.Fallback: 100}, h.AskMany(s.Addr, "example.org", 100))
				s.AwaitMetric(1, "upstream_looping", "zone=.", "type=", "to="+middle+":53")
			})
		})
		t.Run(name+" later", func(t *testing.T) {
			isolated(t, func(t *testing.T) {
				upstreams(t)
				beyond := h.MockAt(t, "127.0.2.2:53", h.AnswerAs(h.Primary))
				start(t, "127.0.2.2")
				s := serverAt(t, "127.0.0.10").Serve("%s", guardedForward(middle))
				require.Equal(t, tally{h.Primary: 20}, h.AskMany(s.Addr, "example.org", 20))
				beyond.Set(h.RelayTo(s.Addr))
				require.Equal(t, tally{h.Fallback: 100}, h.AskMany(s.Addr, "example.org", 100))
				s.AwaitMetric(1, "upstream_looping", "zone=.", "type=")
			})
		})
	}
}

func TestRouterSendsOneReverseSubtreeBack(t *testing.T) {
	isolated(t, func(t *testing.T) {
		upstreams(t)
		startDnsmasq(t, middle, "--server="+primaryIP, "--rev-server=10.0.0.0/8,127.0.0.10")
		s := serverAt(t, "127.0.0.10").Serve("%s", guardedForward(middle))
		ptr := func(ip string) h.Who {
			name, _ := dns.ReverseAddr(ip)
			return h.Identify(h.Exchange(s.Addr, h.Query(name, dns.TypePTR), h.ClientTimeout))
		}
		require.Equal(t, h.Fallback, ptr("10.1.2.3"))
		s.AwaitMetric(1, "upstream_looping", "zone=10.in-addr.arpa.", "type=")
		require.Equal(t, h.Fallback, ptr("10.9.9.9"))
		require.Equal(t, h.Primary, ptr("11.1.2.3"))
		require.Equal(t, h.Primary, h.Ask(s.Addr, "example.org"))
	})
}

func TestOneTypeComesBackThroughDnsmasq(t *testing.T) {
	isolated(t, func(t *testing.T) {
		upstreams(t)
		s := serverAt(t, "127.0.0.10")
		h.MockAt(t, "127.0.2.2:53", h.If(func(q dns.Question) bool { return q.Qtype == dns.TypeHTTPS }, h.RelayTo(s.Addr), h.AnswerAs(h.Primary)))
		middleBoxes["dnsmasq"](t, "127.0.2.2")
		s.Serve("%s", guardedForward(middle))
		require.Equal(t, h.Fallback, h.AskType(s.Addr, "service.consul", dns.TypeHTTPS))
		s.AwaitMetric(1, "upstream_looping", "zone=.", "type=HTTPS")
		require.Equal(t, h.Primary, h.Ask(s.Addr, "service.consul"))
	})
}

// The replicas join the VIP after they have started, as in a cluster, and probe at the default interval.
func TestLoopThroughAVIP(t *testing.T) {
	for _, c := range []struct {
		count, stock int
		via          string
	}{{2, 0, ""}, {10, 0, ""}, {50, 0, ""}, {6, 3, ""}, {4, 0, "dnsmasq"}, {4, 0, "unbound"}} {
		t.Run(fmt.Sprintf("%d replicas %d stock %s", c.count, c.stock, c.via), func(t *testing.T) {
			h.Isolated(t, func(t *testing.T) {
				upstreams(t)
				servers, to := replicas(t, c.count), vip
				// Until the VIP opens it leads to the replicas of before, which are healthy.
				h.MockAt(t, vip+":53", h.AnswerAs(h.Primary))
				if c.via != "" {
					to = middle
					middleBoxes[c.via](t, vip)
				}
				for _, s := range servers[:c.stock] {
					s.Binary = h.Stock(t)
				}
				startAll(servers, func(i int) string {
					if i < c.stock {
						return "cache 30\nforward . " + to + " {\nmax_concurrent 1000\n}"
					}
					return guardedForward(to)
				})
				time.Sleep(time.Second)
				openVIP(t, servers)

				patience := max(h.ClientTimeout, time.Duration(c.count)*100*time.Millisecond) // 50 servers share the machine
				require.Equal(t, tally{h.Fallback: 60}, h.Tally(60, 50*time.Millisecond, func() h.Who {
					return h.Identify(h.Exchange(vip+":53", h.Query(h.Unique("example.org"), dns.TypeA), patience))
				}))
				for _, s := range servers[c.stock:] {
					require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.net"))
					// A replica that no probe has reached, and whose queries the others answer, finds out at its next interval.
					h.Within(t, 2*time.Minute, s.Addr+" to convict", func() bool {
						return s.MetricOrZero("upstream_looping", "zone=.", "type=", "to="+to+":53") == 1
					})
					if c.via == "" {
						require.Contains(t, s.AwaitLine("forwarding loop"), "cluster DNS address")
					}
				}
				t.Logf("%d packets to the VIP", packetsToVIP(t))
			})
		})
	}
}

func TestUnprovableLoopThroughAVIPDiesOut(t *testing.T) {
	t.Parallel()
	for count, cache := range map[int]string{2: "", 10: "cache 30"} { // which remembers the failures
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			isolated(t, func(t *testing.T) {
				upstreams(t)
				servers := replicas(t, count)
				openVIP(t, servers)
				filter := h.MockAt(t, middle+":53", h.If(h.FromClient, h.RelayTo(vip+":53"), h.Rcode(dns.RcodeNameError)))
				startAll(servers, func(int) string { return cache + "\nloopguard\nforward . " + middle })

				const queries = 200
				h.Tally(queries, 50*time.Millisecond, func() h.Who { return h.Ask(vip+":53", "example.org") })
				h.Eventually(t, "the loop to die out", func() bool {
					before := len(filter.Seen(h.FromClient))
					time.Sleep(5 * time.Second)
					return len(filter.Seen(h.FromClient)) == before
				})
				returned := len(filter.Seen(h.FromClient))
				t.Logf("%.1f returning queries for each client query", float64(returned)/queries)
				require.Less(t, returned, 10*queries*count)
			})
		})
	}
}

func TestUnprovableLoopThroughDnsmasqDiesOut(t *testing.T) {
	isolated(t, func(t *testing.T) {
		middleBoxes["dnsmasq"](t, "127.0.0.10")
		s := serverAt(t, "127.0.0.10").Serve("template ANY ANY {\nmatch ^lg\nrcode NXDOMAIN\nfallthrough\n}\nloopguard\nforward . %s", middle)
		h.AddAddresses(t, "10.244.0.9")
		got := h.Tally(10, 100*time.Millisecond, func() h.Who { return askFrom("10.244.0.9", s, h.Unique("example.org")) })
		require.Equal(t, tally{h.ServFail: 10}, got)
		require.Less(t, s.Metric("coredns_dns_requests_total", "type=A"), 10*10.0)
	})
}
