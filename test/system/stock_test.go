//go:build linux && system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

// besideStock is h.BesideStock with a namespace for each run, and the server on 127.0.0.10:53.
func besideStock(t *testing.T, test func(t *testing.T, s *h.Server)) {
	h.BesideStock(t, func(t *testing.T, s *h.Server) {
		h.Isolated(t, func(t *testing.T) {
			s.Addr = "127.0.0.10:53"
			test(t, s)
		})
	})
}

func TestDnsmasqThatAsksThisServerAndAGoodOne(t *testing.T) {
	for name, args := range map[string][]string{"by default": nil, "all servers": {"--all-servers"}} {
		t.Run(name, func(t *testing.T) {
			besideStock(t, func(t *testing.T, s *h.Server) {
				h.MockAt(t, primaryIP+":53", h.After(15*time.Millisecond, h.AnswerAs(h.Primary)))
				startDnsmasq(t, middle, append(args, "--server=127.0.0.10", "--server="+primaryIP)...)
				guard := "loop"
				if s.IsStock() {
					guard = "" // whether it exits depends on how often dnsmasq repeats its one query
				}
				s.Serve("cache 30\n%s\nforward . %s", guard, middle)
				if !s.IsStock() {
					s.AwaitLine("code=forwarding-loop")
				}
				require.Equal(t, tally{h.Primary: 80}, h.Tally(80, 30*time.Millisecond, func() h.Who { return h.Ask(s.Addr, "example.org") }))
				if !s.IsStock() {
					require.EqualValues(t, 1, s.Metric("usable_upstreams"))
				}
			})
		})
	}
}

func TestClientsOfALoopingRouterAreNotTakenForItsCopies(t *testing.T) {
	besideStock(t, func(t *testing.T, s *h.Server) {
		known := func(q dns.Question) bool { return q.Name == "nas.lan." }
		h.MockAt(t, middle+":53", h.If(known, h.After(300*time.Millisecond, h.AnswerAs(h.Private)), h.RelayTo(s.Addr)))
		s.Serve("loop\nforward lan %s", middle)
		if !s.IsStock() {
			s.AwaitLine("code=forwarding-loop")
		}
		require.Equal(t, tally{h.Private: 30}, h.Tally(30, 10*time.Millisecond, func() h.Who { return askFrom("127.0.9.9", s, "nas.lan") }))
	})
}

func TestOutageLeavesNothingBehind(t *testing.T) {
	besideStock(t, func(t *testing.T, s *h.Server) {
		up := h.MockAt(t, primaryIP+":53", h.If(h.FromClient, h.Drop, h.AnswerAs(h.Primary)))
		s.Serve("loop\nforward . %s", primaryIP)
		var asked atomic.Int32
		require.Equal(t, tally{h.ServFail: 12}, h.Tally(12, 20*time.Millisecond, func() h.Who { // two pods ask for each name
			n := asked.Add(1) - 1
			return askFrom(fmt.Sprintf("127.0.9.%d", 1+n%2), s, fmt.Sprintf("host.site%d.%s", n/2, []string{"example", "test"}[n/2%2]))
		}))
		time.Sleep(time.Second) // for any line that is on its way

		up.Set(h.After(600*time.Millisecond, h.AnswerAs(h.Primary)))
		for _, name := range []string{"host.new.example", "host.site0.example"} {
			require.Equal(t, tally{h.Primary: 30}, h.Tally(30, 50*time.Millisecond, func() h.Who { return askFrom("127.0.9.1", s, name) }))
		}
		require.Empty(t, s.Lines("plugin/loop"))
	})
}

func TestOddUpstreamsThatStockTakes(t *testing.T) {
	nameservers := func(first, count int) (text string) {
		for n := range count {
			text += fmt.Sprintf("nameserver 127.0.3.%d\n", first+n)
		}
		return text
	}
	for name, upstreams := range map[string]func(t *testing.T, dir string) string{
		"16 addresses in two files": func(t *testing.T, dir string) string {
			return h.WriteFile(t, dir, "a.conf", nameservers(1, 8)) + " " + h.WriteFile(t, dir, "b.conf", nameservers(9, 7)+"nameserver "+primaryIP)
		},
		"a file of 15 and an address": func(t *testing.T, dir string) string {
			return h.WriteFile(t, dir, "a.conf", nameservers(1, 15)) + " " + primaryIP
		},
		"a folder, as Docker mounts for a missing file": func(_ *testing.T, dir string) string { return dir + " " + primaryIP },
		"a port's name":     func(*testing.T, string) string { return primaryIP + ":domain" },
		"a port too large":  func(*testing.T, string) string { return "127.0.3.1:99999 " + primaryIP },
		"an empty port":     func(*testing.T, string) string { return "127.0.3.1: " + primaryIP },
		"a link-local zone": func(*testing.T, string) string { return "fe80::1%lo " + primaryIP },
		"a pipe": func(t *testing.T, dir string) string {
			path := filepath.Join(dir, "pipe")
			require.NoError(t, syscall.Mkfifo(path, 0o600))
			go func() { _ = os.WriteFile(path, []byte("nameserver "+primaryIP+"\n"), 0o600) }()
			return path
		},
	} {
		t.Run(name, func(t *testing.T) {
			besideStock(t, func(t *testing.T, s *h.Server) {
				h.MockAt(t, primaryIP+":53", h.AnswerAs(h.Primary))
				s.Serve("loop\nforward . %s {\npolicy sequential\n}", upstreams(t, t.TempDir()))
				require.Equal(t, h.Primary, h.Ask(s.Addr, "example.org"))
			})
		})
	}
}
