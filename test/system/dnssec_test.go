//go:build linux && system

package system

import (
	"crypto"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

// signedRoot answers as a resolver would in a world whose root is signed, and whose top-level domains are not.
func signedRoot(t *testing.T) (policy h.Policy, trustAnchor string) {
	key := &dns.DNSKEY{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeDNSKEY, Class: dns.ClassINET, Ttl: 3600}, Flags: 257, Protocol: 3, Algorithm: dns.ECDSAP256SHA256}
	private, err := key.Generate(256)
	require.NoError(t, err)
	signed := func(text string) []dns.RR {
		record, err := dns.NewRR(text)
		require.NoError(t, err)
		now := uint32(time.Now().Unix())
		signature := &dns.RRSIG{Hdr: dns.RR_Header{Ttl: 3600}, Algorithm: key.Algorithm, KeyTag: key.KeyTag(), SignerName: ".", Inception: now - 3600, Expiration: now + 7200}
		require.NoError(t, signature.Sign(private.(crypto.Signer), []dns.RR{record}))
		return []dns.RR{record, signature}
	}
	names := []string{".", "com.", "example.", "net.", "org.", "test."}
	keys, soa, nsec := signed(key.String()), signed(". 3600 SOA a.root. admin.root. 1 3600 3600 3600 3600"), [][]dns.RR{signed(". 3600 NSEC com. NS SOA RRSIG NSEC DNSKEY")}
	for i := 1; i < len(names); i++ {
		nsec = append(nsec, signed(fmt.Sprintf("%s 3600 NSEC %s NS RRSIG NSEC", names[i], names[(i+1)%len(names)])))
	}
	return func(r *dns.Msg, network string) *dns.Msg {
		q, m := r.Question[0], new(dns.Msg).SetReply(r).SetEdns0(4096, true)
		m.RecursionAvailable = true
		labels := append([]string{""}, dns.SplitDomainName(strings.ToLower(q.Name))...)
		switch at, exists := slices.BinarySearch(names, labels[len(labels)-1]+"."); {
		case q.Name == "." && q.Qtype == dns.TypeDNSKEY:
			m.Answer = keys
		case !exists:
			m.Rcode, m.Ns = dns.RcodeNameError, slices.Concat(soa, nsec[0], nsec[at-1])
		case q.Name == "." || len(labels) == 2 && q.Qtype == dns.TypeDS:
			m.Ns = slices.Concat(soa, nsec[at])
		default:
			m.Answer = h.AnswerAs(h.Primary)(r, network).Answer
		}
		return m
	}, strings.ReplaceAll(key.String(), "\t", " ")
}

func TestLoopBehindAggressiveNSEC(t *testing.T) {
	isolated(t, func(t *testing.T) {
		upstreams(t)
		root, anchor := signedRoot(t)
		beyond := h.MockAt(t, "127.0.2.2:53", root)
		startUnbound(t, "127.0.2.2", fmt.Sprintf("module-config: \"validator iterator\"\naggressive-nsec: yes\ntrust-anchor: %q\nlocal-zone: test. nodefault", anchor))
		require.Equal(t, h.NXDomain, h.Ask(middle+":53", "lan"), "which has unbound cache the NSEC record from example to net")
		s := serverAt(t, "127.0.0.10").Serve("cache 30\nloopguard {\nfallback %s\ninterval 1s\n}\nforward . %s", fallbackIP, middle)
		require.Equal(t, h.Primary, h.Ask(s.Addr, "site.example"))

		beyond.Set(h.RelayTo(s.Addr))
		s.AwaitMetric(2, "probes_total", "to="+middle+":53", "result=answered")
		require.Empty(t, s.Lines("plugin/loopguard"), "unbound denies the routine probe from its cache")

		require.Equal(t, h.Fallback, h.Ask(s.Addr, "site.example"))
		s.AwaitMetric(1, "upstream_looping", "zone=.", "type=")
		require.Equal(t, h.Fallback, h.Ask(s.Addr, "never-asked.test"))
		h.Eventually(t, "more clean routine probes than would lift it", func() bool {
			return s.MetricOrZero("probes_total", "to="+middle+":53", "result=answered") > 12
		})
		require.Len(t, s.Lines("plugin/loopguard"), 1)

		beyond.Set(root)
		s.AwaitLine("code=forwarding-loop .*state=ended")
		require.Equal(t, h.Primary, h.Ask(s.Addr, "site.example"))
	})
}
