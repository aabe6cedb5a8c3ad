package host

import (
	"context"
	"maps"
	"net"
	"net/netip"

	"github.com/coredns/coredns/plugin/metadata"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

// Client stands for a query's sender in one try, and keeps the response. It shares nothing with the request, which it may outlive.
type Client struct {
	dns.ResponseWriter // nil: forward calls only the methods below

	ctx           context.Context
	local, remote net.Addr
	result        reply.Result
}

// ClientOf must be called on the request's own goroutine.
func ClientOf(ctx context.Context, w dns.ResponseWriter) Client {
	if labels := metadata.ValueFuncs(ctx); labels != nil {
		ctx = metadata.ContextWithMetadata(ctx) // forward writes to that map, and dnstap reads it
		maps.Copy(metadata.ValueFuncs(ctx), labels)
	}
	if ctx.Done() != nil {
		ctx = context.WithoutCancel(ctx) // other clients may be waiting for the answer
	}
	return Client{ctx: ctx, local: w.LocalAddr(), remote: w.RemoteAddr()}
}

// AddressOf returns the address that a query has come from. It does not allocate.
func AddressOf(w dns.ResponseWriter) netip.Addr {
	if remote, ok := w.RemoteAddr().(interface{ AddrPort() netip.AddrPort }); ok {
		return remote.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}

// ownClient relies on forward picking UDP or TCP by the kind of its client's address: TestOwnQueriesPickTheTransport.
func ownClient(tcp bool) *Client {
	var addr net.Addr = &net.UDPAddr{IP: net.IPv6loopback}
	if tcp {
		addr = &net.TCPAddr{IP: net.IPv6loopback}
	}
	return &Client{local: addr, remote: addr}
}

// WriteMsg implements dns.ResponseWriter.
func (c *Client) WriteMsg(m *dns.Msg) error {
	c.result.Msg = m
	return nil
}

// LocalAddr implements dns.ResponseWriter.
func (c *Client) LocalAddr() net.Addr { return c.local }

// RemoteAddr implements dns.ResponseWriter.
func (c *Client) RemoteAddr() net.Addr { return c.remote }

// NoteUpstream sets forward's metadata label. Only the request's own goroutine may call it.
func NoteUpstream(ctx context.Context, upstream string) {
	if upstream != "" && metadata.ValueFuncs(ctx) != nil {
		metadata.SetValueFunc(ctx, "forward/upstream", func() string { return upstream })
	}
}
