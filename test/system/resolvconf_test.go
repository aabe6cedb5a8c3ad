//go:build linux && system

package system

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func testdata(parts ...string) string {
	return filepath.Join(append([]string{h.Root(), "test", "testdata"}, parts...)...)
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// hostsWith returns the upstreams on port 53 whose upstream_looping has this value.
func hostsWith(s *h.Server, value float64) []string {
	var hosts []string
	series := s.Series("upstream_looping", "type=")
	for _, name := range slices.Sorted(maps.Keys(series)) {
		if host, port, _ := net.SplitHostPort(regexp.MustCompile(`to="(.*?)"`).FindStringSubmatch(name)[1]); port == "53" && series[name] == value {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func TestEveryResolvConf(t *testing.T) {
	isolated(t, func(t *testing.T) {
		var first15 []string
		for n := 53; n < 53+15; n++ {
			first15 = append(first15, fmt.Sprintf("192.0.2.%d", n))
			h.AddAddresses(t, first15[n-53])
			h.MockAt(t, first15[n-53]+":53", h.AnswerAs(h.Primary))
		}
		fallback := h.NewMock(t, h.AnswerAs(h.Fallback)).Addr
		// Where the table describes a line rather than quoting it.
		patterns := map[string]string{
			"link-local-zone.conf": "line 1: .* cannot be used, because",
			"systemd-stub.conf":    `line 3\).*systemd-resolved.*kubelet's resolvConf.*Other pods with dnsPolicy: Default`,
			"nm-dnsmasq.conf":      "local dnsmasq", "docker-embedded.conf": "Docker's", "unspecified.conf": "own address",
		}

		rows := strings.Split(strings.TrimSpace(readFile(t, testdata("resolvconf", "expected.tsv"))), "\n")[1:]
		require.Len(t, rows, 27)
		for _, row := range rows {
			columns := strings.Split(row, "\t")
			file, want, says := columns[0], strings.Fields(columns[1]), columns[2]
			if strings.Contains(columns[1], "none") {
				want = nil
			} else if columns[1] == "the first 15" {
				want = first15
			}
			t.Run(file, func(t *testing.T) {
				s := h.NewServer(t)
				s.Env = []string{"KUBERNETES_SERVICE_HOST=10.96.0.1"}
				s.Start(fmt.Sprintf(".:53 {\nprometheus %s\nloopguard {\nfallback %s\n}\nforward . %s\n}", s.Metrics, fallback, testdata("resolvconf", file)))
				var looping []string
				if strings.Contains(says, "loops") {
					looping, want, says = want[:1], want[1:], "forwarding loop"
				}
				answerer := h.Primary
				if len(want) == 0 {
					answerer = h.Fallback
				}
				require.Equal(t, tally{answerer: 5}, h.AskMany("127.0.0.1:53", "example.org", 5))
				if pattern, ok := patterns[file]; ok {
					says = pattern
				}
				if says == "-" {
					require.Empty(t, s.Lines("plugin/loopguard"))
				} else {
					s.AwaitLine(says)
				}
				require.ElementsMatch(t, looping, hostsWith(s, 1))
				require.ElementsMatch(t, want, hostsWith(s, 0))
			})
		}
	})
}

func TestResolvConfIsFollowed(t *testing.T) {
	isolated(t, func(t *testing.T) {
		upstreams(t)
		h.MockAt(t, "127.0.1.102:53", h.AnswerAs(h.Second))
		s := serverAt(t, "127.0.0.10")
		path := h.WriteFile(t, s.Dir, "resolv.conf", "")
		corefile := s.Block(".", "loopguard {\nfallback %s/fallback.conf\n}\nforward . %s", s.Dir, path)
		s.Start(corefile)
		becomes := func(want h.Who) {
			t.Helper()
			h.Eventually(t, "answers from "+string(want), func() bool { return h.Ask(s.Addr, "example.org") == want })
		}

		s.AwaitLine("cannot read nameservers.*fallback.conf.*It is skipped")
		require.Equal(t, h.ServFail, h.Ask(s.Addr, "example.org"))
		h.WriteFile(t, s.Dir, "fallback.conf", "nameserver "+fallbackIP)
		becomes(h.Fallback)

		require.NoError(t, os.WriteFile(path, []byte("nameserver "+primaryIP), 0o644)) // in place
		becomes(h.Primary)
		h.WriteFile(t, s.Dir, "resolv.conf", "nameserver 127.0.0.10") // by rename
		becomes(h.Fallback)
		s.AwaitMetric(1, "upstream_looping", "type=")
		require.NoError(t, os.Symlink(h.WriteFile(t, s.Dir, "other.conf", "nameserver 127.0.1.102"), path+".link"))
		require.NoError(t, os.Rename(path+".link", path))
		becomes(h.Second)
		require.Empty(t, s.Series("coredns_loopguard_", "to=127.0.0.10:53"))

		for _, c := range []struct {
			spoil func()
			says  string
		}{
			{func() { require.NoError(t, os.Remove(path)) }, "no such file"},
			{func() { require.NoError(t, os.Mkdir(path, 0o755)) }, "is a directory"},
			{func() {
				require.NoError(t, os.Remove(path))
				h.WriteFile(t, s.Dir, "resolv.conf", "nameserver "+primaryIP+strings.Repeat("\n", 1<<20))
			}, "larger than 1 MiB"},
		} {
			c.spoil()
			require.Contains(t, s.AwaitLine(path+".*"+c.says), "last good list (127.0.1.102) stays in use")
			require.True(t, s.Reload(corefile))
			require.Equal(t, h.Second, h.Ask(s.Addr, "example.org"))
		}
		h.WriteFile(t, s.Dir, "resolv.conf", "nameserver "+primaryIP)
		becomes(h.Primary)
	})
}

func TestMissingResolvConfWithAFallback(t *testing.T) {
	isolated(t, func(t *testing.T) {
		upstreams(t)
		s := serverAt(t, "127.0.0.10")
		s.Serve("%s", guardedForward(s.Dir+"/resolv.conf"))
		require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
		s.AwaitLine("cannot read nameservers")
		h.WriteFile(t, s.Dir, "resolv.conf", "nameserver "+primaryIP)
		h.Eventually(t, "the file to be picked up", func() bool { return h.Ask(s.Addr, "example.org") == h.Primary })
	})
}

func TestHostResolvers(t *testing.T) {
	isolated(t, func(t *testing.T) {
		const resolved, manager = "/run/systemd/resolve", "/run/NetworkManager"
		h.Run(t, "mount", "-t", "tmpfs", "tmpfs", "/run") // the isolated test's own mount table
		upstreams(t)
		h.MockAt(t, "127.0.1.102:53", h.AnswerAs(h.Second))
		s := serverAt(t, "127.0.0.53")
		s.Env = []string{"LOOPGUARD_HOST_RESOLVERS=true", "LOOPGUARD_FALLBACK=" + fallbackIP}
		s.Serve("loop\nforward . 127.0.0.53")
		s.AwaitLine("code=forwarding-loop")
		require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
		require.Empty(t, s.Lines("code=file-"), "a node may have neither file")

		servedBy := func(want h.Who) {
			t.Helper()
			h.Eventually(t, string(want), func() bool { return h.Ask(s.Addr, "example.org") == want })
			require.Equal(t, tally{want: 30}, h.AskMany(s.Addr, "example.org", 30))
		}
		h.WriteFile(t, manager, "no-stub-resolv.conf", "nameserver 127.0.1.102\n")
		servedBy(h.Second)
		h.WriteFile(t, resolved, "resolv.conf", "nameserver "+primaryIP+"\n")
		servedBy(h.Primary)

		// One loops, and nothing listens at the other.
		h.WriteFile(t, resolved, "resolv.conf", "nameserver 127.0.0.53\n")
		h.WriteFile(t, manager, "no-stub-resolv.conf", "nameserver 127.0.1.200\n")
		s.AwaitLine("code=upstream-down to=127.0.1.200:53")
		servedBy(h.Fallback)
	})
}
