package inflight

import (
	"context"
	"errors"
	"maps"
	"net"
	"strings"

	"github.com/coredns/coredns/plugin/metadata"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/reply"
)

const upstreamLabel = "forward/upstream"

// variant is everything in a query, besides its name and type, that can change the answer.
// Queries of one variant can share a response.
type variant struct {
	header   dns.MsgHdr // without the ID
	class    uint16
	tcp      bool
	edns     string   // the packed OPT record: size, DO and every option
	onlyThis *dns.Msg // set if the query can share with no other
}

func isPlain(r *dns.Msg) bool {
	return len(r.Answer) == 0 && len(r.Ns) == 0 && (len(r.Extra) == 0 || len(r.Extra) == 1 && r.IsEdns0() != nil)
}

func variantOf(w dns.ResponseWriter, r *dns.Msg, route Route) variant {
	if !route.Shareable() || !isPlain(r) || r.Opcode != dns.OpcodeQuery || len(r.Question) != 1 {
		return variant{onlyThis: r}
	}
	v := variant{header: r.MsgHdr, class: r.Question[0].Qclass, tcp: isTCP(w)}
	v.header.Id = 0
	if opt := r.IsEdns0(); opt != nil {
		own := *opt // packing writes to the header
		wire := make([]byte, dns.Len(&own))
		if _, err := dns.PackRR(&own, wire, 0, nil, false); err != nil {
			return variant{onlyThis: r}
		}
		v.edns = string(wire)
	}
	return v
}

// outcome is how one trip upstream ended.
type outcome struct {
	response  *dns.Msg // nil after an error
	rcode     int
	err       error
	upstream  metadata.Func
	abandoned bool // its own client went away, which says nothing about the upstream
}

func (o outcome) answered() bool {
	return o.response != nil && o.response.Rcode != dns.RcodeServerFailure && o.response.Rcode != dns.RcodeRefused
}

func (o outcome) timedOut() bool {
	if o.err == nil {
		return false
	}
	netErr, ok := errors.AsType[net.Error](o.err)
	return ok && netErr.Timeout()
}

// forSharing returns an outcome that stays unchanged, whatever the sender's writers do to theirs.
func (o outcome) forSharing(ctx context.Context) outcome {
	if o.response != nil {
		o.response = o.response.Copy()
	}
	o.upstream, o.abandoned = metadata.ValueFunc(ctx, upstreamLabel), o.response == nil && ctx.Err() != nil
	return o
}

// deliver gives the outcome to one client, with that client's ID and letter case.
// The server's own writer fits it to the client's buffer.
func (o outcome) deliver(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if o.upstream != nil {
		metadata.SetValueFunc(ctx, upstreamLabel, o.upstream)
	}
	if o.response == nil {
		return o.rcode, o.err
	}
	m := o.response.Copy()
	m.Id = r.Id
	if name := r.Question[0].Name; len(m.Question) > 0 && m.Question[0].Name != name {
		m.Question[0].Name = name
		for _, section := range [][]dns.RR{m.Answer, m.Ns, m.Extra} {
			for _, record := range section {
				if header := record.Header(); strings.EqualFold(header.Name, name) {
					header.Name = name
				}
			}
		}
	}
	return reply.Write(w, m)
}

// trip is a query that goes upstream in the background, and may outlive its client.
type trip struct {
	ctx     context.Context
	writer  *reply.Capture
	request *dns.Msg
}

// tripFor does not read ctx's metadata, which a leader's forward may be writing.
func tripFor(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) trip {
	return trip{metadata.ContextWithMetadata(context.WithoutCancel(ctx)), reply.CaptureFor(w), r.Copy()}
}

func (t trip) withMetadataOf(ctx context.Context) trip {
	maps.Copy(metadata.ValueFuncs(t.ctx), metadata.ValueFuncs(ctx))
	return t
}

type serveFunc func(context.Context, dns.ResponseWriter, *dns.Msg) (int, error)

func (t trip) run(serve serveFunc) (result outcome) {
	// The server's own recovery does not reach this goroutine.
	defer func() {
		if recover() != nil {
			result = outcome{rcode: dns.RcodeServerFailure, err: errPanicked}
		}
	}()
	result.rcode, result.err = serve(t.ctx, t.writer, t.request)
	result.response, result.upstream = t.writer.Msg, metadata.ValueFunc(t.ctx, upstreamLabel)
	return result
}
