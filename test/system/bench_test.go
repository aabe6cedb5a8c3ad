//go:build linux && system && bench

package system

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

// These measure and print; they fail only if the measurement itself does. docs/performance.md has the figures.

func number(t *testing.T, text, pattern string) float64 {
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	require.NotNil(t, match, "%s in %s", pattern, text)
	value, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return value
}

func memoryMiB(t *testing.T, s *h.Server, field string) float64 {
	return number(t, readFile(t, fmt.Sprintf("/proc/%d/status", s.Pid)), field+`:\s+(\d+)`) / 1024
}

func cpuMicroseconds(t *testing.T, s *h.Server) (total float64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", s.Pid))
	require.NotEmpty(t, threads)
	for _, thread := range threads {
		total += number(t, readFile(t, thread), `^(\d+)`) / 1000
	}
	return total
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func spread(values []float64) string {
	return fmt.Sprintf("%.3f (%.3f to %.3f)", median(values), slices.Min(values), slices.Max(values))
}

func fastUpstream(t *testing.T, ip string) {
	s := serverAt(t, ip)
	s.Binary = h.Stock(t)
	s.Serve("template IN A {\nanswer \"{{ .Name }} 300 IN A 192.0.2.1\"\n}\ntemplate ANY ANY {\nrcode NXDOMAIN\n}")
}

func newNames(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = h.Unique("example.org")
	}
	return names
}

// dnsperf returns the server's CPU time for each query, and the number that got no NOERROR within 2 s.
func dnsperf(t *testing.T, s *h.Server, names []string, args ...string) (microseconds, failed float64) {
	h.NeedTools(t, "dnsperf")
	data := h.WriteFile(t, s.Dir, "queries", strings.Join(names, " A\n")+" A\n")
	before := cpuMicroseconds(t, s)
	out := h.Run(t, "dnsperf", append([]string{"-s", strings.TrimSuffix(s.Addr, ":53"), "-d", data, "-n", "1", "-l", "60", "-c", "4", "-q", "64", "-t", "2"}, args...)...)
	answered := number(t, out, `NOERROR (\d+)`)
	return (cpuMicroseconds(t, s) - before) / answered, float64(len(names)) - answered
}

// peer runs a new copy of binary. How a file lies in the page cache moves a process's
// resident memory by several MiB, and processes that share a file also share CPU caches.
func peer(t *testing.T, binary, ip string) *h.Server {
	s := serverAt(t, ip)
	s.Binary, s.Env = filepath.Join(s.Dir, "coredns"), []string{"LOOPGUARD_FALLBACK=" + fallbackIP}
	h.Run(t, "cp", binary, s.Binary)
	return s
}

func discard(t *testing.T, s *h.Server) {
	s.Stop()
	require.NoError(t, os.Remove(s.Binary))
}

const usual = "errors\ncache 30\nloop\nforward . %s {\nmax_concurrent 1000\n}"

func TestBenchHealthyPath(t *testing.T) {
	h.Isolated(t, func(t *testing.T) {
		fastUpstream(t, primaryIP)
		hot := slices.Repeat(newNames(100), 50)
		figures := map[string][]float64{}
		for round := range 12 {
			// The second stock server is the control: its ratio shows the noise. The last server has serve_stale.
			var servers []*h.Server
			for i, binary := range []string{h.Stock(t), h.Ours(t), h.Stock(t), h.Ours(t)} {
				s := peer(t, binary, fmt.Sprintf("127.0.0.%d", 10+i))
				if i == 3 {
					s.Env = append(s.Env, "LOOPGUARD_SERVE_STALE=1h")
				}
				servers = append(servers, s.Serve(usual, primaryIP))
			}
			time.Sleep(time.Second)
			figures["idle RSS, MiB: stock"] = append(figures["idle RSS, MiB: stock"], memoryMiB(t, servers[0], "VmRSS"))
			figures["idle RSS, MiB: ours - stock"] = append(figures["idle RSS, MiB: ours - stock"], memoryMiB(t, servers[1], "VmRSS")-memoryMiB(t, servers[0], "VmRSS"))
			for _, path := range []string{"hit", "miss"} {
				// The machine's speed drifts within seconds, so the turns are many and short.
				const repeats = 4
				var cpu [4]float64
				for _, turn := range slices.Repeat([]int{0, 1, 2, 3, 3, 2, 1, 0}, repeats) {
					side, names := (turn+round)%4, hot
					if path == "miss" {
						names = newNames(2500)
					}
					cost, _ := dnsperf(t, servers[side], names)
					cpu[side] += cost / (2 * repeats)
				}
				for name, value := range map[string]float64{
					"stock, us": cpu[0], "ours / stock": 2 * cpu[1] / (cpu[0] + cpu[2]), "stock / stock": cpu[2] / cpu[0], "serve_stale / ours": cpu[3] / cpu[1],
				} {
					figures["CPU, cache "+path+": "+name] = append(figures["CPU, cache "+path+": "+name], value)
				}
			}
			for _, s := range servers {
				discard(t, s)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(figures)) {
			t.Logf("%-36s %s", name, spread(figures[name]))
		}
	})
}

func TestBenchLoopUnderLoad(t *testing.T) {
	h.Isolated(t, func(t *testing.T) {
		fastUpstream(t, primaryIP)
		fastUpstream(t, fallbackIP)
		relay := h.MockAt(t, middle+":53", h.Drop)
		for _, c := range []struct {
			name, binary string
			loopAfter    time.Duration
		}{{"stock, healthy", h.Stock(t), time.Hour}, {"ours, loop at start", h.Ours(t), 0}, {"ours, loop appears", h.Ours(t), 2 * time.Second}} {
			var peaks []float64
			var failures float64
			for range 3 {
				s := peer(t, c.binary, "127.0.0.10")
				relay.Set(h.RelayTo(primaryIP + ":53"))
				fault := time.AfterFunc(c.loopAfter, func() { relay.Set(h.RelayTo(s.Addr)) })
				_, failed := dnsperf(t, s.Serve(usual, middle), newNames(12000), "-Q", "2000", "-q", "4000")
				peaks, failures = append(peaks, memoryMiB(t, s, "VmHWM")), failures+failed
				fault.Stop()
				discard(t, s)
			}
			t.Logf("%-20s %.0f of 36000 failed, peak RSS %s MiB", c.name, failures, spread(peaks))
		}
	})
}

// flood sends count queries for one name, at this rate, and does not read the responses.
func flood(t *testing.T, s *h.Server, count, perSecond int, subnets bool) {
	conn, err := dns.Dial("udp", s.Addr)
	require.NoError(t, err)
	defer conn.Close()
	name, began := h.Unique("example.org"), time.Now()
	for n := range count {
		time.Sleep(time.Until(began.Add(time.Duration(n) * time.Second / time.Duration(perSecond))))
		query := h.Query(name, dns.TypeA)
		if subnets {
			query.SetEdns0(1232, false).IsEdns0().Option = []dns.EDNS0{
				&dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 24, Address: net.IPv4(10, byte(n>>8), byte(n), 0)},
			}
		}
		require.NoError(t, conn.WriteMsg(query))
	}
}

func TestBenchOutages(t *testing.T) {
	h.Isolated(t, func(t *testing.T) {
		upstream := h.MockAt(t, primaryIP+":53", h.Drop)
		const uncached = "loop\nforward . %s"
		manyNames := func(count, perSecond int) func(*h.Server) {
			return func(s *h.Server) {
				data := h.WriteFile(t, s.Dir, "queries", strings.Join(newNames(count), " A\n")+" A\n")
				h.Run(t, "dnsperf", "-s", "127.0.0.10", "-d", data, "-Q", strconv.Itoa(perSecond), "-q", "4000", "-t", "1")
			}
		}
		for _, c := range []struct {
			name, corefile string
			policy         h.Policy
			load           func(*h.Server)
		}{
			{"dead upstream, one busy name", usual, h.Drop, func(s *h.Server) { flood(t, s, 12000, 2000, false) }},
			{"dead upstream, many names", usual, h.Drop, manyNames(6000, 1000)},
			{"the same with no limit", "cache 30\n" + uncached, h.Drop, manyNames(12500, 1250)},
			{"one name with many subnets", uncached, h.After(500*time.Millisecond, h.AnswerAs(h.Primary)), func(s *h.Server) { flood(t, s, 5000, 1000, true) }},
			{"SERVFAIL after 1 s", uncached, h.After(time.Second, h.Rcode(dns.RcodeServerFailure)), func(s *h.Server) { flood(t, s, 2500, 500, false) }},
		} {
			upstream.Set(h.If(h.FromClient, c.policy, h.AnswerAs(h.Primary)))
			var peaks [2][]float64
			for round := range 6 {
				s := peer(t, []string{h.Stock(t), h.Ours(t)}[round%2], "127.0.0.10").Serve(c.corefile, primaryIP)
				c.load(s)
				peaks[round%2] = append(peaks[round%2], memoryMiB(t, s, "VmHWM"))
				discard(t, s)
			}
			t.Logf("%-30s peak RSS, MiB: stock %s, ours %s", c.name, spread(peaks[0]), spread(peaks[1]))
		}
	})
}

// lateLoop starts replicas behind a VIP, then makes that VIP their upstream.
func lateLoop(t *testing.T, count int, report func(firstAnswer, allConvicted time.Duration, packets int)) {
	upstreams(t)
	servers := replicas(t, count)
	h.MockAt(t, vip+":53", h.AnswerAs(h.Primary))
	startAll(servers, func(int) string { return guardedForward(vip) })
	time.Sleep(time.Second)
	openVIP(t, servers)

	began := time.Now()
	require.Equal(t, h.Fallback, h.Identify(h.Exchange(vip+":53", h.Query(h.Unique("example.org"), 1), 10*time.Second)))
	first := time.Since(began)
	for _, s := range servers {
		h.Eventually(t, "a verdict", func() bool {
			convicted := len(s.Lines(`forwarding loop.*zone "\."\.`)) > 0
			if !convicted {
				h.Ask(s.Addr, "example.net") // a replica that no query has reached yet
			}
			return convicted
		})
	}
	all := time.Since(began)
	time.Sleep(2 * time.Second)
	report(first, all, packetsToVIP(t))
}

func TestBenchFirstAnswer(t *testing.T) {
	for _, count := range []int{1, 5, 10, 50} {
		for range 5 {
			t.Run(fmt.Sprint(count), func(t *testing.T) {
				h.Isolated(t, func(t *testing.T) {
					lateLoop(t, count, func(first, all time.Duration, packets int) {
						t.Logf("%2d replicas: first answer %5.1f ms, all convicted %4d ms, %d packets", count, first.Seconds()*1000, all.Milliseconds(), packets)
					})
				})
			})
		}
	}
}

func TestBenchLastingLoop(t *testing.T) {
	for _, count := range []int{5, 50} {
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			h.Isolated(t, func(t *testing.T) {
				lateLoop(t, count, func(_, _ time.Duration, before int) {
					time.Sleep(time.Minute)
					t.Logf("%2d replicas: %.2f probe packets a second for each, while the loop lasts", count, float64(packetsToVIP(t)-before)/60/float64(count))
				})
			})
		})
	}
}

func TestBenchLargeCorefiles(t *testing.T) {
	h.Isolated(t, func(t *testing.T) {
		fastUpstream(t, primaryIP)
		for _, size := range []struct{ forwards, blocks int }{{10, 1}, {100, 1}, {1, 5}, {1, 50}} {
			var start, idle, cpu [2][]float64
			for round := range 10 {
				side := round % 2
				s := peer(t, []string{h.Stock(t), h.Ours(t)}[side], "127.0.0.10")
				var forwards, corefile string
				for i := range size.forwards - 1 {
					forwards += fmt.Sprintf("forward zone%d.test %s\n", i, primaryIP)
				}
				for i := range size.blocks - 1 {
					corefile += s.Block(fmt.Sprintf("block%d.test", i), usual, primaryIP)
				}
				s.Start(corefile + s.Block(".", forwards+usual, primaryIP))
				time.Sleep(time.Second)
				start[side], idle[side] = append(start[side], cpuMicroseconds(t, s)/1000), append(idle[side], memoryMiB(t, s, "VmRSS"))
				cost, _ := dnsperf(t, s, newNames(15000))
				cpu[side] = append(cpu[side], cost)
				discard(t, s)
			}
			t.Logf("%3d forwards, %2d blocks: CPU to start %+.0f ms, idle RSS %+.1f MiB, CPU for a miss %.2f x stock",
				size.forwards, size.blocks, median(start[1])-median(start[0]), median(idle[1])-median(idle[0]), median(cpu[1])/median(cpu[0]))
		}
	})
}
