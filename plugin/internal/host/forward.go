package host

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"strconv"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/dnstap"
	"github.com/coredns/coredns/plugin/forward"
	"github.com/coredns/coredns/plugin/pkg/proxy"
	"github.com/coredns/coredns/plugin/pkg/transport"
	"github.com/miekg/dns"
	"github.com/opentracing/opentracing-go"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

var errPanicked = errors.New("forward panicked")

// ForwardConfig is what StartForward needs.
type ForwardConfig struct {
	Directive    corefile.Forward
	Target       corefile.Target
	IsFallback   bool
	ProbeTimeout time.Duration
	Root         string         // for relative TLS file names
	Tap          *dnstap.Dnstap // may be nil
}

// Forward is the forward plugin, cut down to one upstream and one try. It does the wire
// work: transports, TLS, the pool of connections, dnstap, its metrics and its health check.
type Forward struct {
	clients, checks *forward.Forward // share a pool of connections
	resends, probes *forward.Forward // open a new one each time
	proxy           *proxy.Proxy
	maxFails        uint32
	overTLS         bool
}

// StartForward has forward's own setup build the upstream.
func StartForward(config ForwardConfig) (*Forward, error) {
	directive, target := config.Directive, config.Target
	lines := options(directive.Options).without("except", "max_concurrent", "policy", "failover", "next", "next_on_nodata").with("max_connect_attempts", "1")
	if config.IsFallback {
		lines = lines.without("tls", "tls_servername") // they describe another server
		if target.Encrypted() && target.ServerName != "" {
			lines, target.ServerName = lines.with("tls_servername", target.ServerName), "" // forward ignores the %name of an https:// address
		}
	}
	maxFails, _ := strconv.ParseUint(cmp.Or(directive.Last("max_fails"), "2"), 10, 32) // forward has checked it
	own := lines.with("max_fails", "0")                                                // no query of ours starts forward's health check
	if maxFails > 0 {
		lines = lines.with("max_fails", strconv.FormatUint(math.MaxUint32, 10)) // it still runs, but Unhealthy's caller acts on it
	}
	clients, clientsErr := build(config.Root, target.Spec(), lines)
	checks, checksErr := build("", nowhere, own.without("tls"))
	resends, resendsErr := build("", nowhere, own.without("tls"))
	// A reused socket keeps its conntrack entry, and would always reach the same replica behind a VIP.
	probes, probesErr := build(config.Root, target.Spec(),
		own.without("max_age", "force_tcp", "prefer_udp").with("expire", "0s").with("read_timeout", config.ProbeTimeout.String()))
	if err := cmp.Or(clientsErr, checksErr, resendsErr, probesErr); err != nil {
		return nil, err
	}
	f := &Forward{clients, checks, resends, probes, clients.List()[0], uint32(maxFails), target.Transport == transport.TLS}
	checks.List()[0], resends.List()[0] = f.proxy, probes.List()[0] // the list is forward's own slice: TestChecksUseTheClientsConnections
	if target.Transport == transport.HTTPS {
		tellHTTPStatus(probes.List()[0], net.ParseIP(directive.Last("source_address")), config.ProbeTimeout)
	}
	if config.Tap != nil {
		clients.SetTapPlugin(config.Tap)
		resends.SetTapPlugin(config.Tap)
	}
	return f, errors.Join(clients.OnStartup(), probes.OnStartup())
}

// Stop ends the health check. forward closes its sockets when it is garbage collected.
func (f *Forward) Stop() { _, _ = f.clients.OnShutdown(), f.probes.OnShutdown() }

// Unhealthy reports whether the upstream has failed forward's health check more than max_fails times.
func (f *Forward) Unhealthy() bool { return f.proxy.Down(f.maxFails) }

// Try sends a client's query once. A TLS handshake must end by connectBy.
func (f *Forward) Try(client *Client, r *dns.Msg, connectBy time.Time, newConnection bool) *reply.Result {
	ctx := client.ctx
	if f.overTLS { // where forward applies a deadline to nothing else
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, connectBy)
		defer cancel()
	}
	if newConnection {
		return f.send(ctx, f.resends, client, r)
	}
	return f.send(ctx, f.clients, client, r)
}

// Check sends a query of our own as a client's would go, and on the same connections.
func (f *Forward) Check(ctx context.Context, r *dns.Msg, tcp bool) *reply.Result {
	return f.send(ctx, f.checks, ownClient(tcp), r)
}

// Probe sends a query of our own on a new socket. For plain DNS, only tcp picks the transport.
func (f *Forward) Probe(ctx context.Context, r *dns.Msg, tcp bool) *reply.Result {
	return f.send(ctx, f.probes, ownClient(tcp), r)
}

func (f *Forward) send(ctx context.Context, through *forward.Forward, client *Client, r *dns.Msg) (result *reply.Result) {
	result = &client.result
	defer Recover(func() { result.Msg, result.Rcode, result.Err = nil, dns.RcodeServerFailure, errPanicked })
	if result.Upstream = f.proxy.Addr(); opentracing.SpanFromContext(ctx) == nil {
		result.Rcode, result.Err = through.ServeDNS(ctx, client, r)
	} else {
		result.Rcode, result.Err = plugin.NextOrFailure(pluginName, through, ctx, client, r) // which gives forward its span
	}
	return result
}
