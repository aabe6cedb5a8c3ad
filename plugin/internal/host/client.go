package host

import (
	"context"
	"maps"
	"net"

	"github.com/coredns/coredns/plugin/metadata"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

// Client stands for a query's sender in one try, and keeps the response. It shares nothing with the request, which it may outlive.
type Client struct {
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

func (c *Client) Write(wire []byte) (int, error) {
	c.result.Msg = new(dns.Msg)
	return len(wire), c.result.Msg.Unpack(wire)
}

//revive:disable:exported The rest of dns.ResponseWriter, for one that has no connection.

func (c *Client) LocalAddr() net.Addr  { return c.local }
func (c *Client) RemoteAddr() net.Addr { return c.remote }
func (*Client) Close() error           { return nil }
func (*Client) TsigStatus() error      { return nil }
func (*Client) TsigTimersOnly(bool)    {}
func (*Client) Hijack()                {}

//revive:enable:exported

// NoteUpstream sets forward's metadata label. Only the request's own goroutine may call it.
func NoteUpstream(ctx context.Context, upstream string) {
	if upstream != "" && metadata.ValueFuncs(ctx) != nil {
		metadata.SetValueFunc(ctx, "forward/upstream", func() string { return upstream })
	}
}
