package plugin

import (
	"context"

	coreplugin "github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"
)

// handler takes the queries that would have gone to the block's forwards.
type handler struct{ *block }

func (handler) Name() string { return name }

func (h handler) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	return h.guard.ServeDNS(ctx, w, r)
}

// explainer is the first handler of a block that has a cache. See guard.Guard.Explaining.
type explainer struct {
	*block
	next coreplugin.Handler
}

func (explainer) Name() string { return name }

func (e explainer) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	return e.next.ServeDNS(ctx, e.guard.Explaining(w, r), r)
}
