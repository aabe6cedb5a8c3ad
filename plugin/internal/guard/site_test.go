package guard

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/dnstest"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/stale"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/targets"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/upstream"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/report"
	h "github.com/loopguard/loopguard/test/harness"
)

// The simulations run a whole Guard on a fake clock. Only the wire is a stand-in, since a real socket would stop that clock.

const (
	ms, sec = time.Millisecond, time.Second

	primary, second, fallback = "192.0.2.1:53", "192.0.2.2:53", "192.0.2.3:53"

	reporting   = "loopguard {\nfallback " + fallback + "\n}\n"
	whenDown    = "loopguard {\nfallback " + fallback + "\nfallback_when_down\n}\n"
	remembering = "loopguard {\nserve_stale 1h\n}\n"
	toPrimary   = "forward . " + primary
	toBoth      = "forward . " + primary + " " + second
	sequential  = toBoth + " {\npolicy sequential\n}"
)

type tally = map[h.Who]int

var (
	works    = h.After(10*ms, h.AnswerAs(h.Primary))
	refuses  = h.After(ms, h.Rcode(dns.RcodeRefused))
	servfail = h.After(ms, h.Rcode(dns.RcodeServerFailure))
	denies   = h.After(ms, h.Rcode(dns.RcodeNameError))

	noListener = new(dns.Msg)
)

func closedPort(*dns.Msg, string) *dns.Msg {
	time.Sleep(ms / 10)
	return noListener
}

// tryAt is one try at a server with this policy.
func tryAt(policy h.Policy, r *dns.Msg, tcp bool, timeout time.Duration) (*dns.Msg, error) {
	response, r := make(chan *dns.Msg, 1), r.Copy()
	go func() {
		if m := policy(r, map[bool]string{false: "udp", true: "tcp"}[tcp]); m != nil {
			response <- m
		}
	}()
	select {
	case m := <-response:
		if m == noListener {
			return nil, syscall.ECONNREFUSED
		}
		return m, nil
	case <-time.After(timeout):
		return nil, os.ErrDeadlineExceeded
	}
}

// server is an upstream, and counts what it is sent.
type server struct {
	mu        sync.Mutex
	policy    h.Policy
	names     traffic
	unhealthy atomic.Bool
}

// traffic is the names in clients' queries, checks and probes.
type traffic struct{ tries, checks, probes []string }

func (s *server) set(policy h.Policy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.policy = policy
}

// got returns what has come since the last call.
func (s *server) got() (names traffic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	names, s.names = s.names, traffic{}
	return names
}

type wire struct {
	*server
	site    *site
	addr    string
	options route.Options
}

func (w wire) send(list *[]string, r *dns.Msg, tcp bool, timeout time.Duration) *reply.Result {
	w.mu.Lock()
	policy := w.policy
	*list = append(*list, r.Question[0].Name)
	w.mu.Unlock()
	result := &reply.Result{Upstream: w.addr}
	if result.Msg, result.Err = tryAt(policy, r, tcp, timeout); result.Err != nil {
		result.Rcode = dns.RcodeServerFailure
	}
	return result
}

func (w wire) Try(client *host.Client, r *dns.Msg, _ time.Time, _ bool) *reply.Result {
	defer w.site.sockets.use()()
	return w.send(&w.names.tries, r, w.options.OverTCP(client.RemoteAddr().Network() == "tcp"), w.options.ReadTimeout)
}

func (w wire) Check(_ context.Context, r *dns.Msg, tcp bool) *reply.Result {
	return w.send(&w.names.checks, r, w.options.OverTCP(tcp), w.options.ReadTimeout)
}

func (w wire) Probe(_ context.Context, r *dns.Msg, tcp bool) *reply.Result {
	if _, isProbe := probe.Parse(r.Question[0].Name); !isProbe {
		return w.send(&w.names.checks, r, tcp, probe.Window)
	}
	return w.send(&w.names.probes, r, tcp, probe.Window)
}

func (w wire) Unhealthy() bool { return w.unhealthy.Load() }
func (wire) Stop()             {}

// gauge has the most that was in use at once.
type gauge struct {
	mu        sync.Mutex
	now, peak int
}

func (g *gauge) use() (release func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now++
	g.peak = max(g.peak, g.now)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.now--
	}
}

// site is one replica, with its servers and its log.
type site struct {
	*Guard
	t       testing.TB
	handler plugin.Handler
	servers map[string]*server
	sockets gauge
	expired *stale.Store
	metrics *prometheus.Registry
	overTCP bool

	mu      sync.Mutex
	log     []logline.Line
	stalled chan struct{} // the log, unless nil
	longest time.Duration // of the last clients' waits
	waits   []time.Duration
}

func (s *site) Info(v ...any) { s.Warning(v...) }

func (s *site) Warning(v ...any) {
	line, _ := logline.Parse(fmt.Sprint(v...))
	s.mu.Lock()
	s.log = append(s.log, line)
	stalled := s.stalled
	s.mu.Unlock()
	if stalled != nil {
		<-stalled
	}
}

// simulate runs a test on a fake clock.
func simulate(t *testing.T, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			t.Cleanup(func() { time.Sleep(time.Hour) }) // for the last tries to end
			test(t)
		})
	})
}

func configOf(t testing.TB, body string) Config {
	blocks, err := caddyfile.Parse("Corefile", strings.NewReader(". {\n"+body+"\n}"), nil)
	require.NoError(t, err)
	block, err := corefile.ParseBlock("Corefile", blocks[0], func(string) string { return "" })
	require.NoError(t, err)
	set, err := targets.Load(block, nil)
	require.NoError(t, err)
	return Config{Block: block, Upstreams: set}
}

// newSite starts a replica whose servers work, except as policies say, in the order primary, second, fallback.
func newSite(t testing.TB, body string, policies ...h.Policy) *site {
	s := &site{t: t, servers: map[string]*server{}, expired: stale.NewStore(1 << 20)}
	for i, addr := range []string{primary, second, fallback} {
		if s.servers[addr] = (&server{policy: h.After(10*ms, h.AnswerAs(h.Sources[i]))}); i < len(policies) && policies[i] != nil {
			s.servers[addr].policy = policies[i]
		}
	}
	s.load(body)
	return s
}

// load starts a Guard, in place of any that runs.
func (s *site) load(body string) {
	config, collector := configOf(s.t, body), report.NewCollector()
	config.Reporter = collector.AddBlock(report.Site{Servers: []string{""}}, advice.Surroundings{}, report.Output{Log: s})
	config.Stale = s.expired
	config.Connect = func(c host.ForwardConfig) (upstream.Wire, error) {
		return wire{s.servers[c.Target.Spec()], s, c.Target.Spec(), route.OptionsOf(c.Directive, config.Block.Guard)}, nil
	}
	if old := s.Guard; old != nil {
		config.Predecessors = []*Guard{old}
		defer old.Stop()
	}
	g, err := Start(config)
	require.NoError(s.t, err)
	s.t.Cleanup(g.Stop)
	s.Guard, s.handler, s.metrics = g, plugin.HandlerFunc(g.ServeDNS), prometheus.NewRegistry()
	s.metrics.MustRegister(collector)
	g.Listening()
}

// serve returns the response as the client would get it, or nil.
func serve(ctx context.Context, handler plugin.Handler, r *dns.Msg, from *test.ResponseWriter) (*dns.Msg, error) {
	w := dnstest.NewRecorder(from)
	rcode, err := handler.ServeDNS(ctx, w, r)
	if !plugin.ClientWrite(rcode) {
		return new(dns.Msg).SetRcode(r, rcode), err
	}
	return w.Msg, err
}

// comeBack is the policy of a server that sends queries to this replica.
func (s *site) comeBack(r *dns.Msg, network string) *dns.Msg {
	time.Sleep(ms / 5)
	from := &test.ResponseWriter{TCP: network == "tcp", RemoteIP: "192.0.2.1"}
	s.Front(from, r)
	m, _ := serve(context.Background(), s.handler, r, from)
	return m
}

func (s *site) ask(name string) h.Who {
	began := time.Now()
	m, _ := serve(context.Background(), s.handler, h.Query(name, dns.TypeA), &test.ResponseWriter{TCP: s.overTCP})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.longest, s.waits = max(s.longest, time.Since(began)), append(s.waits, time.Since(began))
	return h.Identify(m)
}

// clients ask for new names under each zone in turn, and it returns who answered.
func (s *site) clients(duration, gap time.Duration, zones ...string) tally {
	var n atomic.Int64
	s.longest, s.waits = 0, nil
	defer time.Sleep(gap)
	return h.Tally(int(duration/gap), gap, func() h.Who { return s.ask(h.Unique(zones[int(n.Add(1)-1)%len(zones)])) })
}

// wait returns the time within which this share of the last clients had their results.
func (s *site) wait(share float64) time.Duration {
	return slices.Sorted(slices.Values(s.waits))[int(share*float64(len(s.waits)-1))]
}

func (s *site) lines() []logline.Line {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.log)
}

// story returns each line of the log in short.
func (s *site) story() (all []string) {
	for _, line := range s.lines() {
		all = append(all, strings.Join(strings.Fields(line.Get("to")+" "+line.Get("reason")+" "+line.Get("state")), " "))
		if line.Code != logline.UpstreamDown {
			all[len(all)-1] += " " + string(line.Code)
		}
		if down := regexp.QuoteMeta(line.Get("to")); line.Get("state") == "" {
			require.NotRegexp(s.t, `is down.*Using [^A-Z]*`+down, line.Text)
		}
	}
	return all
}

// metric returns the sum of a family's series, of those that have this label's value if one is given.
func (s *site) metric(name string, value ...string) (sum float64) {
	synctest.Wait()
	families, err := s.metrics.Gather()
	require.NoError(s.t, err)
	found := false
	for _, family := range families {
		for _, m := range family.Metric {
			matches := len(value) == 0
			for _, label := range m.Label {
				matches = matches || label.GetValue() == value[0]
			}
			if matches && family.GetName() == "coredns_loopguard_"+name {
				found, sum = true, sum+m.GetGauge().GetValue()+m.GetCounter().GetValue()
			}
		}
	}
	require.True(s.t, found, "no series %s%v", name, value)
	return sum
}
