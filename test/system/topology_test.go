//go:build linux && system

package system

import (
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

type tally = map[h.Who]int

const (
	vip        = "10.96.0.10"
	middle     = "127.0.2.1"
	primaryIP  = "127.0.1.101"
	fallbackIP = "127.0.1.109"
)

// isolated runs a test beside others, each in namespaces of its own.
func isolated(t *testing.T, body func(*testing.T)) {
	t.Helper()
	t.Parallel()
	h.Isolated(t, body)
}

func serverAt(t *testing.T, ip string) *h.Server {
	s := h.NewServer(t)
	s.Addr = ip + ":53"
	return s
}

func upstreams(t *testing.T) {
	h.MockAt(t, primaryIP+":53", h.AnswerAs(h.Primary))
	h.MockAt(t, fallbackIP+":53", h.AnswerAs(h.Fallback))
}

func guardedForward(to string) string {
	return fmt.Sprintf("errors\ncache 30\nloopguard {\nfallback %s\n}\nforward . %s {\nmax_concurrent 1000\n}", fallbackIP, to)
}

func awaitListener(t *testing.T, ip string) {
	h.Eventually(t, ip+" to listen", func() bool { return strings.Contains(h.Run(t, "ss", "-Hlun"), ip+":53 ") })
}

func dnsmasqArgs(ip string, more ...string) []string {
	return append([]string{"--keep-in-foreground", "--conf-file=/dev/null", "--no-hosts", "--no-resolv", "--pid-file=",
		"--user=root", "--group=root", "--log-facility=-", "--bind-interfaces", "--listen-address=" + ip}, more...)
}

func startDnsmasq(t *testing.T, ip string, args ...string) {
	h.NeedTools(t, "dnsmasq")
	h.Spawn(t, exec.Command("dnsmasq", dnsmasqArgs(ip, args...)...))
	awaitListener(t, ip)
}

// middleBoxes start a forwarder at the address middle.
var middleBoxes = map[string]func(t *testing.T, to string){
	"dnsmasq": func(t *testing.T, to string) { startDnsmasq(t, middle, "--server="+to) },
	"unbound": func(t *testing.T, to string) { startUnbound(t, to, `module-config: "iterator"`) },
}

func startUnbound(t *testing.T, to, options string) { startUnboundAt(t, middle, options, to) }

func startUnboundAt(t *testing.T, ip, options string, to ...string) *h.Process {
	h.NeedTools(t, "unbound")
	dir := t.TempDir()
	config := h.WriteFile(t, dir, "unbound.conf", fmt.Sprintf(`server:
		interface: %s
		access-control: 0.0.0.0/0 allow
		do-ip6: no
		do-not-query-localhost: no
		use-caps-for-id: yes
		directory: %q
		username: ""
		chroot: ""
		pidfile: ""
		use-syslog: no
		%s
	forward-zone:
		name: "."
		forward-addr: %s
	`, ip, dir, options, strings.Join(to, "\nforward-addr: ")))
	defer awaitListener(t, ip)
	return h.Spawn(t, exec.Command("unbound", "-d", "-c", config))
}

func nft(t *testing.T, script string) {
	h.NeedTools(t, "nft")
	h.Run(t, "nft", "-f", h.WriteFile(t, t.TempDir(), "rules", script+"\n"))
}

// replicas returns servers that are not yet started.
func replicas(t *testing.T, count int) []*h.Server {
	h.AddAddresses(t, vip)
	var all []*h.Server
	for i := range count {
		ip := fmt.Sprintf("10.244.0.%d", i+1)
		h.AddAddresses(t, ip)
		all = append(all, serverAt(t, ip))
	}
	return all
}

func startAll(servers []*h.Server, body func(i int) string) {
	for i, s := range servers {
		s.Launch(s.Block(".", "%s", body(i)))
	}
	for _, s := range servers {
		s.AwaitStart()
	}
}

// openVIP spreads new flows over the servers at random, as kube-proxy does.
func openVIP(t *testing.T, servers []*h.Server) {
	var targets []string
	for i, s := range servers {
		targets = append(targets, fmt.Sprintf("%d : %s", i, strings.TrimSuffix(s.Addr, ":53")))
	}
	nft(t, fmt.Sprintf(`table ip vip {
		counter flows {}
		chain count {
			type filter hook output priority -200
			ip daddr %[1]s udp dport 53 counter name flows
		}
		chain output {
			type nat hook output priority -100
			ip daddr %[1]s meta l4proto { udp, tcp } th dport 53 dnat to numgen random mod %d map { %s }
		}
	}`, vip, len(servers), strings.Join(targets, ", ")))
}

func packetsToVIP(t *testing.T) int {
	count, err := strconv.Atoi(regexp.MustCompile(`packets (\d+)`).FindStringSubmatch(h.Run(t, "nft", "list", "counter", "ip", "vip", "flows"))[1])
	require.NoError(t, err)
	return count
}

func askName(addr, name string) h.Who {
	return h.Identify(h.Exchange(addr, h.Query(name, dns.TypeA), h.ClientTimeout))
}

func askFrom(ip string, s *h.Server, name string) h.Who {
	client := &dns.Client{Timeout: h.Patience, Dialer: &net.Dialer{Timeout: h.Patience, LocalAddr: &net.UDPAddr{IP: net.ParseIP(ip)}}}
	response, _, _ := client.Exchange(h.Query(name, dns.TypeA), s.Addr)
	return h.Identify(response)
}
